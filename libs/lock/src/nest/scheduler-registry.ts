import type { SchedulerRegistry } from '@nestjs/schedule';
import { CronJob, type CronTime } from 'cron';
import { DateTime } from 'luxon';
import { splitOffSpecialDays } from '../jobs/schedule/cron-matcher.js';
import { normalizeCron, parseSchedule, type Schedule } from '../jobs/schedule/schedule.js';
import type { DeclaredLoop } from '../jobs/scheduler/declared-loop.js';
import type { JobScheduler } from '../jobs/scheduler/job-scheduler.js';
import { atDeadline, type Clock, ignore } from '../util/clock.js';
import { isCleared, type SchedulerMetadata } from './internals.js';

/** The `CronJob` that users find in `SchedulerRegistry`. It has no timer for ticks: it steers the loop on this instance. */
export class ExclusiveCronJob extends CronJob {
  private cancelDelayedStart?: () => void;

  constructor(
    { cronTime, timeZone, utcOffset }: NonNullable<SchedulerMetadata['cron']>,
    private readonly loop: DeclaredLoop,
    private readonly scheduler: JobScheduler,
    private readonly trigger: () => Promise<void>,
  ) {
    super(
      withoutSpecialDays(cronTime) as string,
      ignore,
      null,
      false,
      timeZone,
      null,
      false,
      utcOffset as never,
    );
    if (withoutSpecialDays(cronTime) !== cronTime) {
      answerFrom(loop.job.schedule, this.cronTime, cronTime as string);
    }
  }

  override get isActive(): boolean {
    return this.scheduler.isStarted(this.loop);
  }

  /** What `cron` 3 calls `isActive`. */
  get running(): boolean {
    return this.isActive;
  }

  override start(): void {
    void this.scheduler.start(this.loop);
  }

  startAfter(delay: number, clock: Clock): void {
    this.cancelDelayedStart = atDeadline(clock, clock.monotonic() + delay, () => this.start());
  }

  override stop(): undefined {
    this.cancelDelayedStart?.();
    this.scheduler.stop(this.loop);
  }

  override setTime(time: CronTime): void {
    const { source, timeZone, utcOffset } = time;
    this.loop.declare(parseSchedule({ cron: source, timeZone, utcOffset }, this.loop.job.name));
    this.cronTime = time;
  }

  override lastDate(): Date | null {
    const { claim, lastSuccess } = this.loop.repository.record ?? {};
    const lastRun = claim?.lockOnly ? lastSuccess : claim;
    return lastRun ? new Date(lastRun.tick) : null;
  }

  override fireOnTick(): Promise<void> {
    return this.trigger();
  }
}

/** `cron` refuses `L`, `W` and `#`. */
function withoutSpecialDays(cronTime: unknown): unknown {
  if (typeof cronTime !== 'string') return cronTime;
  const expression = normalizeCron(cronTime);
  const { plain } = splitOffSpecialDays(expression);
  return plain === expression ? cronTime : plain;
}

/** Makes `nextDate` and `nextDates` true of an expression that `cron` cannot read. */
function answerFrom(schedule: Schedule, time: CronTime, source: string): void {
  time.source = source;
  time.getNextDateFrom = (start) => {
    const zone = start instanceof Date ? time.timeZone : start.zone;
    return DateTime.fromMillis(schedule.next(Number(start)), { zone });
  };
}

/** The registry holds an interval as a timer that users clear. This one never fires; the result tells whether they have. */
export function addIntervalEntry(registry: SchedulerRegistry, name: string): () => boolean {
  const timer = setInterval(ignore, 2 ** 31 - 1).unref();
  registry.addInterval(name, timer);
  return () => isCleared(timer) || !registry.doesExist('interval', name);
}
