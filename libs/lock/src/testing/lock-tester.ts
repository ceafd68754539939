import { Inject, Injectable } from '@nestjs/common';
import { filter, firstValueFrom } from 'rxjs';
import { type Duration, parseDuration } from '../config/duration.js';
import { LOCK_SETTINGS, type Settings } from '../config/settings.js';
import { LockConfigError, LockTimeoutError } from '../errors.js';
import { ExclusiveJobsService } from '../jobs/exclusive-jobs.service.js';
import { highestToken, revised } from '../jobs/record/job-record.js';
import { encodeCheckpoint } from '../jobs/run/cron-run.js';
import type { JobEvent, RunOutcome } from '../jobs/run/run-outcome.js';
import type { JobLoop } from '../jobs/scheduler/job-loop.js';
import { JobScheduler } from '../jobs/scheduler/job-scheduler.js';
import { slotName } from '../locks/acquire/slots.js';
import { DistributedLockService } from '../locks/distributed-lock.service.js';
import { LeaseManager } from '../locks/lease/lease-manager.js';
import { newOwner } from '../locks/lease/owner.js';
import { atDeadline } from '../util/clock.js';
import { quote } from '../util/text.js';
import { TestBed } from './test-bed.js';

const OTHER = 'another-instance';
const FOR_EVER = parseDuration('10y', 'ttl');

/** Moves time and plays the rest of the fleet. */
@Injectable()
export class LockTester {
  constructor(
    @Inject(LOCK_SETTINGS) private readonly settings: Settings,
    @Inject(TestBed) private readonly bed: TestBed,
    @Inject(LeaseManager) private readonly leases: LeaseManager,
    @Inject(ExclusiveJobsService) private readonly jobs: ExclusiveJobsService,
    @Inject(JobScheduler) private readonly scheduler: JobScheduler,
    @Inject(DistributedLockService) private readonly locks: DistributedLockService,
  ) {}

  get now(): Date {
    return new Date(this.bed.clock.wall());
  }

  /** Fires every tick, renewal and time-out on the way. */
  advance(duration: Duration): Promise<void> {
    return this.bed.clock.advance(parseDuration(duration, 'duration'));
  }

  /** Moves to the job's next tick and gives how the attempt ended. With `resumeFrom`, an earlier attempt has left that checkpoint. */
  async fireTick(key: string, { resumeFrom }: { resumeFrom?: unknown } = {}): Promise<RunOutcome> {
    await this.letWorkFinish();
    const loop = this.loop(key);
    const tick = loop.state.nextTick();
    if (tick === Infinity) {
      throw new LockConfigError(
        `Job ${quote(key)} has no next tick: it is stopped, or app.init() was not called`,
      );
    }
    if (resumeFrom !== undefined) await handOver(loop, tick, encodeCheckpoint(resumeFrom, key));
    const outcome = this.nextOutcome(key, tick);
    await this.bed.clock.advance(loop.state.timetable.startOf(tick) - this.bed.clock.wall());
    await outcome;
    await this.letWorkFinish();
    return outcome;
  }

  /**
   * Aborts `stopping` for the job's current run, as SIGTERM does, and gives how the run ended. The app stays open and
   * plays the next instance, so a run that hands over is continued. One that goes on is cut off once `advance` has passed
   * `shutdownTimeout`.
   */
  async deliverShutdown(key: string): Promise<RunOutcome> {
    const run = this.scheduler.runner.underWay
      .map(({ run }) => run)
      .find((one) => one.open && one.run.key === key);
    if (!run) throw new LockConfigError(`Job ${quote(key)} is not running`);
    run.stop();
    const { clock, shutdownTimeout } = this.settings;
    const cancelCutOff = atDeadline(clock, clock.monotonic() + shutdownTimeout, () => run.cutOff());
    const { outcome } = await run.result;
    cancelCutOff();
    await this.letWorkFinish();
    return outcome;
  }

  /** Holds a lock as another instance, until the returned function is called. */
  async holdLock(key: string): Promise<() => Promise<void>> {
    const lease = { key: slotName(key), owner: newOwner(OTHER), ttl: FOR_EVER };
    if (typeof (await this.bed.memory.acquire([lease]))[0] !== 'number') throw new LockTimeoutError(key);
    return () => this.bed.memory.release([lease]).then(() => this.letWorkFinish());
  }

  /** Runs a job as another instance, until the returned function is called. */
  async holdJob(key: string): Promise<() => Promise<void>> {
    const loop = this.loop(key);
    const tick = this.bed.clock.wall();
    const claim = {
      tick,
      attempt: 1,
      manual: 'call' as const,
      owner: newOwner(OTHER),
      token: tick * 1000,
      ttl: FOR_EVER,
    };
    const { repository } = loop;
    await repository.update((record) => {
      if (!record || record.running) throw new LockTimeoutError(key);
      return { record: revised(record, { claim, running: true }), ttl: FOR_EVER };
    });
    return async () => {
      await repository.update((record) => record && { record: revised(record, { running: undefined }) });
      await this.scheduler.changed(key);
      await this.letWorkFinish();
    };
  }

  /** Takes a lock, a leadership or a running job from its holder here, whose signal aborts. */
  async loseLease(key: string): Promise<void> {
    const leases = this.leases.all.filter((lease) => [lease.key].flat().includes(key));
    if (!leases.length) throw new LockConfigError(`Nothing holds ${quote(key)}`);
    for (const lease of leases) lease.lose('taken');
    const job = this.scheduler.find(key) ?? this.scheduler.stored.catalog.jobs.get(key);
    await job?.repository.update((record) => record && { record, ttl: 1 });
    await this.locks.forceRelease(key);
    await this.letWorkFinish();
  }

  storeDown(): Promise<void> {
    return this.switchStore(true);
  }

  storeUp(): Promise<void> {
    return this.switchStore(false);
  }

  private async switchStore(down: boolean): Promise<void> {
    this.bed.down = down;
    await this.locks.ping();
    await this.letWorkFinish();
  }

  private nextOutcome(key: string, tick: number): Promise<RunOutcome> {
    const isOutcome = ({ status }: JobEvent) => status !== 'started' && status !== 'rescheduled';
    const ofTick = (event: JobEvent) => event.key === key && Number(event.scheduledAt) === tick;
    return firstValueFrom(this.jobs.events.pipe(filter(ofTick), filter(isOutcome))) as Promise<RunOutcome>;
  }

  private letWorkFinish(): Promise<void> {
    return this.bed.clock.advance(0);
  }

  private loop(key: string) {
    const stored = this.scheduler.stored.catalog.jobs.get(key);
    const loop = this.scheduler.find(key) ?? (stored?.handler && stored.ensureLoop());
    if (!loop) {
      throw new LockConfigError(`This app has no job ${quote(key)}; jobs are found by app.init()`);
    }
    return loop;
  }
}

/** Leaves the job as if another instance had begun this tick, saved `state` and handed over. */
async function handOver(
  { repository, state: { timetable } }: JobLoop,
  tick: number,
  state: string,
): Promise<void> {
  const token = highestToken(repository.record!);
  await repository.checkpoints.save({ tick, attempt: 1, token }, state, repository.record);
  const next = { tick, attempt: 2, handovers: 1, at: timetable.startOf(tick), continues: true as const };
  await repository.update(
    (record) => record && { record: revised(record, { tick, due: [next, ...(record.due ?? [])] }) },
  );
}
