import type { SchedulerRegistry } from '@nestjs/schedule';
import { CronJob, type CronTime } from 'cron';
import { ignore } from '../clock.js';
import type { JobLoop } from './job-loop.js';
import type { JobScheduler } from './job-scheduler.js';
import { parseSchedule } from './schedule.js';
import type { SchedulerMetadata } from './scheduler-metadata.js';

/** The `CronJob` that users find in `SchedulerRegistry`. It has no timer: it steers the loop on this instance. */
class ExclusiveCronJob extends CronJob {
  constructor(
    { cronTime, timeZone, utcOffset }: NonNullable<SchedulerMetadata['cron']>,
    private readonly loop: JobLoop,
    private readonly scheduler: JobScheduler,
    private readonly trigger: () => Promise<void>,
  ) {
    super(cronTime as string, ignore, null, false, timeZone, null, false, utcOffset as never);
  }

  override get isActive(): boolean {
    return this.loop.wanted;
  }

  /** What `cron` 3 calls `isActive`. */
  get running(): boolean {
    return this.isActive;
  }

  override start(): void {
    void this.scheduler.start(this.loop);
  }

  override stop(): undefined {
    this.loop.stop();
  }

  override setTime(time: CronTime): void {
    this.loop.reschedule(
      parseSchedule(
        { cron: time.source, timeZone: time.timeZone, utcOffset: time.utcOffset },
        this.loop.job.name,
      ),
    );
    this.cronTime = time;
  }

  override lastDate(): Date | null {
    const claim = this.loop.ledger.record?.claim;
    return claim ? new Date(claim.tick) : null;
  }

  override fireOnTick(): Promise<void> {
    return this.trigger();
  }
}

export function addCronEntry(
  registry: SchedulerRegistry,
  name: string,
  ...parts: ConstructorParameters<typeof ExclusiveCronJob>
): CronJob {
  const entry = new ExclusiveCronJob(...parts);
  // The app's copy of `cron` may be another version.
  registry.addCronJob(name, entry as never);
  return entry;
}

/** The registry holds an interval as a timer that users clear. This one never fires; it only shows whether they have. */
export function addIntervalEntry(registry: SchedulerRegistry, name: string): () => boolean {
  const timer = setInterval(ignore, 2 ** 31 - 1).unref();
  registry.addInterval(name, timer);
  return () => Reflect.get(timer, '_destroyed') === true || !registry.doesExist('interval', name);
}
