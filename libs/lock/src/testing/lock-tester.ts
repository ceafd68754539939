import { Inject, Injectable } from '@nestjs/common';
import { filter, firstValueFrom } from 'rxjs';
import { type Duration, parseDuration } from '../config/duration.js';
import { LockConfigError, LockTimeoutError, quote } from '../errors.js';
import { revised } from '../jobs/job-record.js';
import { JobScheduler } from '../jobs/job-scheduler.js';
import type { RunOutcome } from '../jobs/run-outcome.js';
import { DistributedLockService } from '../locks/distributed-lock.service.js';
import { slotName } from '../locks/lock-plan.js';
import { newOwner } from '../locks/owner.js';
import type { LockStore } from '../stores/lock-store.js';
import { MemoryStore } from '../stores/memory/memory.store.js';
import { Stores } from '../stores/stores.js';
import { ManualClock } from './manual-clock.js';

const OTHER = 'another-instance';
const FOR_EVER = parseDuration('10y', 'ttl');

export class TestBed {
  readonly clock: ManualClock;
  readonly memory: MemoryStore;
  /** `memory`, behind a switch. */
  readonly store: LockStore;
  down = false;

  constructor(now: number) {
    this.clock = new ManualClock(now);
    this.memory = new MemoryStore(undefined, this.clock);
    const refuse = () => Promise.reject(new Error('taken down by the test'));
    this.store = new Proxy(this.memory, {
      get: (memory, name) => {
        const member = Reflect.get(memory, name);
        return typeof member !== 'function'
          ? member
          : this.down && name !== 'onWake'
            ? refuse
            : member.bind(memory);
      },
    });
  }
}

/** Moves time and plays the rest of the fleet. */
@Injectable()
export class LockTester {
  constructor(
    @Inject(TestBed) private readonly bed: TestBed,
    @Inject(Stores) private readonly stores: Stores,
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

  /** Moves to the job's next tick and gives how the attempt ended. */
  async fireTick(key: string): Promise<RunOutcome> {
    const now = this.bed.clock.wall();
    const tick = this.loop(key).nextTick();
    if (tick === Infinity) {
      throw new LockConfigError(
        `Job ${quote(key)} has no next tick: it is stopped, or app.init() was not called`,
      );
    }
    const outcome = firstValueFrom(
      this.scheduler.runner.events.pipe(
        filter(
          (event) => event.key === key && Number(event.scheduledAt) === tick && event.status !== 'started',
        ),
      ),
    );
    await this.bed.clock.advance(tick - now);
    await outcome;
    await this.settle();
    return outcome as Promise<RunOutcome>;
  }

  /** Holds a lock as another instance, until the returned function is called. */
  async holdLock(key: string): Promise<() => Promise<void>> {
    const lease = { key: slotName(key), owner: newOwner(OTHER), ttl: FOR_EVER };
    if (typeof (await this.bed.memory.acquire([lease]))[0] !== 'number') throw new LockTimeoutError(key);
    return () => this.bed.memory.release([lease]).then(() => this.settle());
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
    const { ledger } = loop;
    if (
      !(await ledger.update((record) =>
        record && !record.running
          ? { record: revised(record, { claim, running: true }), ttl: FOR_EVER }
          : undefined,
      ))
    ) {
      throw new LockTimeoutError(key);
    }
    return async () => {
      await ledger.update((record) => record && { record: revised(record, { running: undefined }) });
      await loop.wake();
      await this.settle();
    };
  }

  /** Takes a lock, a leadership or a running job from its holder here, whose signal aborts. */
  async loseLease(key: string): Promise<void> {
    const leases = [...this.locks.leases, ...this.scheduler.runner.leases.sleepers].filter((lease) =>
      [lease.key].flat().includes(key),
    );
    if (!leases.length) throw new LockConfigError(`Nothing holds ${quote(key)}`);
    for (const lease of leases) lease.lose('taken');
    const loop = this.scheduler.loops.get(key);
    await loop?.ledger.update((record) => record && { record, ttl: 1 });
    await this.locks.forceRelease(key);
    await this.settle();
  }

  storeDown(): Promise<void> {
    return this.switchStore(true);
  }

  storeUp(): Promise<void> {
    return this.switchStore(false);
  }

  private async switchStore(down: boolean): Promise<void> {
    this.bed.down = down;
    await this.stores.links[0].beat();
    await this.settle();
  }

  private settle(): Promise<void> {
    return this.bed.clock.advance(0);
  }

  private loop(key: string) {
    const loop = this.scheduler.loops.get(key);
    if (!loop) {
      throw new LockConfigError(
        `This app has no job ${quote(key)}; it needs ScheduleModule.forRoot() and app.init()`,
      );
    }
    return loop;
  }
}
