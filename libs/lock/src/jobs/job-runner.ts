import { Logger, type NestInterceptor } from '@nestjs/common';
import type { Settings } from '../config/settings.js';
import { messageOf, printable, quote } from '../errors.js';
import { InFlight } from '../in-flight.js';
import { EventChannel } from '../locks/event-channel.js';
import { HeldLeases } from '../locks/held-leases.js';
import { intercept } from './intercept.js';
import type { Entry } from './job-record.js';
import type { Job } from './job.js';
import { describe, type JobEvent, type Ran, type RunOutcome } from './run-outcome.js';

/** What all runs share: their interceptors and leases, and the announcing of what happens. */
export class JobRunner {
  readonly events = new EventChannel<JobEvent>();
  /** Bodies and store exchanges, which a shutdown waits for. */
  readonly work = new InFlight();
  aroundBodies: NestInterceptor[] = [];
  aroundAttempts: NestInterceptor[] = [];
  private readonly logger = new Logger('ExclusiveCron');
  readonly leases: HeldLeases;

  constructor({ clock }: Settings) {
    this.leases = new HeldLeases(clock);
  }

  /** The interceptor observes: it can neither veto the attempt nor repeat it. */
  async attempt(job: Job, tick: number, work: () => Promise<RunOutcome>): Promise<void> {
    let outcome: Promise<RunOutcome> | undefined;
    const once = () => (outcome ??= work());
    try {
      await intercept(
        this.aroundAttempts,
        job.handler,
        { key: job.policy.key, scheduledAt: new Date(tick) },
        once,
      );
    } catch (error) {
      this.logger.error(
        `The attempt interceptor failed on job ${quote(job.policy.key)}: ${printable(messageOf(error))}`,
      );
    }
    await once();
  }

  /** Announces what a write to the record brought to light. */
  found(key: string, entry: Entry): void {
    if (!('until' in entry)) return this.announce(describe(key, entry));
    const [scheduledAt, until] = [new Date(entry.tick), new Date(entry.until)];
    if (entry.outcome === 'overlap') {
      this.logger.warn(
        `Job ${quote(key)} dropped queued tick ${scheduledAt.toISOString()}: a later tick took its place`,
      );
      return this.events.next({ status: 'skipped', reason: 'overlap', key, scheduledAt });
    }
    const ticks =
      entry.until > entry.tick
        ? `ticks ${scheduledAt.toISOString()} to ${until.toISOString()}`
        : `tick ${scheduledAt.toISOString()}`;
    this.logger.warn(`Job ${quote(key)} missed ${ticks}: no instance could run it in time`);
    this.events.next({ status: 'missed', key, scheduledAt, until });
  }

  announce(ran: Ran): void {
    if (ran.status !== 'succeeded') {
      const unknown = ran.status === 'failed' ? '' : '; its effect is unknown';
      this.logger.error(
        `Job ${quote(ran.key)} tick ${ran.scheduledAt.toISOString()} attempt ${ran.attempt} on ${quote(ran.instance)}: ${ran.status}${unknown}`,
      );
      // The object itself, as @nestjs/schedule logs it, so that loggers keep its stack and fields.
      if (ran.status === 'failed') this.logger.error(ran.error);
    }
    this.events.next(ran);
  }
}
