import { Logger, type NestInterceptor } from '@nestjs/common';
import { ignore } from '../clock.js';
import type { Settings } from '../config/settings.js';
import { type LossReason, messageOf, printable, quote } from '../errors.js';
import { InFlight } from '../in-flight.js';
import { EventChannel } from '../locks/event-channel.js';
import { HeldLeases } from '../locks/held-leases.js';
import { Lease } from '../locks/lease.js';
import { cronRun, type CronRun, type RunContext, runScope } from './cron-run.js';
import { entryFor, followUp, type Report } from './decide.js';
import { intercept } from './intercept.js';
import type { Claim, Entry, RunEnd, RunEntry } from './job-record.js';
import type { Job } from './job.js';
import type { Ledger } from './ledger.js';
import type { JobEvent, Ran, RunOutcome } from './run-outcome.js';

const MAX_ERROR_LENGTH = 1000;
const ENDS: Record<LossReason, RunEnd> = {
  expired: 'lease-lost',
  taken: 'lease-lost',
  released: 'lease-lost',
  'max-hold': 'timed-out',
  shutdown: 'interrupted',
};

export interface Start {
  claim: Claim;
  /** On the monotonic clock. */
  askedAt: number;
  guarded: boolean;
}

export interface Execution {
  /** Known as soon as the body ends or its lease does. Never rejects. */
  outcome: Promise<Ran>;
  /** The body's own result or error, once the store has been told. */
  result: Promise<unknown>;
}

/** Runs bodies under their leases and interceptors, and announces what happens. */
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

  execute(
    job: Job,
    ledger: Ledger,
    start: Start,
    report: (report: Report) => Promise<void>,
    body = (run: CronRun) => job.body(run),
  ): Execution {
    const { claim, askedAt, guarded } = start;
    const { key, ttl, timeout } = job.policy;
    let ended: Ran | undefined;
    let announce!: (outcome: Ran) => void;
    const outcome = new Promise<Ran>((resolve) => (announce = resolve));

    const end = (status: RunEnd, error: unknown, stillRunning: boolean, repeatable = true) => {
      if (ended) return report({ claim: guarded ? claim : undefined });
      const now = ledger.link.time.now();
      const entry = entryFor(claim, status, now);
      if (!guarded) entry.unguarded = true;
      if (status !== 'succeeded') entry.error = messageOf(error).slice(0, MAX_ERROR_LENGTH);
      ended = describe(key, entry);
      ended.error = error;
      this.announce(ended);
      announce(ended);
      return report(
        guarded
          ? {
              claim,
              entry,
              stillRunning,
              again: repeatable ? followUp(claim, status, now, job.policy) : undefined,
            }
          : { entry },
      );
    };

    const lease: Lease = new Lease(
      { key, ttl, renew: true, maxHold: timeout },
      guarded ? claim.token : 0,
      askedAt,
      {
        renew: () =>
          ledger.update((record) =>
            record?.running && record.claim?.owner === claim.owner && !lease.ended
              ? { record, ttl, restoring: true }
              : undefined,
          ),
        release: async () => true,
        lost: (reason) => void (context.open && end(ENDS[reason], lease.signal.reason, true)),
      },
      this.leases,
    );

    const run = cronRun(key, claim.tick, claim.attempt, lease);
    const context: RunContext = { run, open: true };
    const settle = async (failed: boolean, value: unknown) => {
      context.open = false;
      const loss = lease.ended;
      void lease.release();
      // A body that reached its end is not run again just because its lease did not.
      await (loss
        ? end(ENDS[loss], failed ? value : lease.signal.reason, false, failed)
        : end(failed ? 'failed' : 'succeeded', failed ? value : undefined, false));
      if (failed) throw value;
      return value;
    };

    if (this.events.observed) {
      const { status: _status, endedAt: _endedAt, ...info } = describe(key, entryFor(claim, 'succeeded', 0));
      this.events.next({ ...info, guarded, status: 'started', fencingToken: run.fencingToken });
    }
    const interceptors = job.interceptors.length
      ? [...this.aroundBodies, ...job.interceptors]
      : this.aroundBodies;
    const bodies: Promise<unknown>[] = [];
    const enter = () => bodies[bodies.push((async () => body(run))()) - 1];
    const result = this.work.track(
      runScope
        // An interceptor such as timeout() can end before the body does, and the lease must outlast the body.
        .run(context, () =>
          interceptors.length
            ? intercept(interceptors, job.handler, run, enter).finally(() => Promise.allSettled(bodies))
            : body(run),
        )
        .then(
          (value) => settle(false, value),
          (error: unknown) => settle(true, error),
        ),
    );
    result.catch(ignore);
    return { outcome, result };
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

  private announce(ran: Ran): void {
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

function describe(
  key: string,
  { outcome, tick, attempt, instance, startedAt, endedAt, manual, unguarded }: RunEntry,
): Ran {
  return {
    status: outcome,
    key,
    scheduledAt: new Date(tick),
    attempt,
    instance,
    manual: manual === true,
    guarded: !unguarded,
    startedAt: new Date(startedAt),
    endedAt: new Date(endedAt),
  };
}
