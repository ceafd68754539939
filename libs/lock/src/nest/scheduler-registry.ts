import type { SchedulerRegistry } from '@nestjs/schedule';
import { CronJob, type CronTime } from 'cron';
import { DateTime } from 'luxon';
import { splitOffSpecialDays } from '../jobs/schedule/cron-matcher.js';
import { normalizeCron, parseSchedule, type Schedule } from '../jobs/schedule/schedule.js';
import { readZone } from '../jobs/schedule/zone.js';
import type { DeclaredLoop } from '../jobs/scheduler/declared-loop.js';
import type { JobScheduler } from '../jobs/scheduler/job-scheduler.js';
import { atDeadline, type Clock, ignore } from '../util/clock.js';
import { isCleared, type SchedulerMetadata } from './internals.js';

/** The `CronJob` that users find in `SchedulerRegistry`. It has no timer for ticks: it steers the loop on this instance. */
export class ExclusiveCronJob extends CronJob {
  private cancelDelayedStart?: () => void;
  /** What was in force at the last `setTime`. */
  private replaced?: Schedule;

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
    if (typeof cronTime === 'string') this.cronTime.source = cronTime;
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
    this.replaced = this.loop.state.schedule;
    this.cronTime = time;
  }

  override nextDate(): DateTime {
    return this.nextDates(1)[0] ?? super.nextDate();
  }

  /** Of the schedule in force, which `cron` does not know and may be unable to read. */
  override nextDates(count = 0): DateTime[] {
    const { state, repository } = this.loop;
    const isAboutToChange = state.schedule === this.replaced && !repository.control.value.override;
    const schedule = isAboutToChange ? state.declared : state.schedule;
    const zone = 'zone' in schedule.spec ? readZone(schedule.spec.zone) : undefined;
    const dates: DateTime[] = [];
    for (
      let tick = schedule.next(repository.time.now());
      dates.length < count && tick < Infinity;
      tick = schedule.next(tick)
    ) {
      dates.push(DateTime.fromMillis(tick, { zone }));
    }
    return dates;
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

/** The registry holds an interval as a timer that users clear. This one never fires; the result tells whether they have. */
export function addIntervalEntry(registry: SchedulerRegistry, name: string): () => boolean {
  const timer = setInterval(ignore, 2 ** 31 - 1).unref();
  registry.addInterval(name, timer);
  return () => isCleared(timer) || !registry.doesExist('interval', name);
}
