import { Inject, Injectable } from '@nestjs/common';
import { LOCK_SETTINGS, type Settings } from '../config/settings.js';
import { Presence } from '../jobs/fleet/presence.js';
import { JobScheduler } from '../jobs/scheduler/job-scheduler.js';
import { LockProvider } from '../locks/acquire/lock-provider.js';
import { LeaderElectionService } from '../locks/leader-election.service.js';
import { LeaseManager } from '../locks/lease/lease-manager.js';
import { WithLockRunner } from '../locks/with-lock-runner.js';
import { StoreClient } from '../stores/client/store-client.js';
import { ignore, within } from '../util/clock.js';
import { DeclaredJobs } from './declared-jobs.js';
import { Explorer } from './explorer.js';

/** How long a body that has been told to stop gets to do so, and release. */
const WIND_DOWN = 1000;

/** The library's start and end, in order. */
@Injectable()
export class Lifecycle {
  /** Gives false if it had to leave work running. */
  private draining?: Promise<boolean>;
  private shutdownDeadline = Infinity;
  private modulesShutDown = 0;

  constructor(
    @Inject(LOCK_SETTINGS) private readonly settings: Settings,
    @Inject(StoreClient) private readonly store: StoreClient,
    @Inject(LeaseManager) private readonly leases: LeaseManager,
    @Inject(LockProvider) private readonly locks: LockProvider,
    @Inject(WithLockRunner) private readonly withLockCalls: WithLockRunner,
    @Inject(LeaderElectionService) private readonly leaders: LeaderElectionService,
    @Inject(JobScheduler) private readonly scheduler: JobScheduler,
    @Inject(Presence) private readonly presence: Presence,
    @Inject(DeclaredJobs) private readonly declaredJobs: DeclaredJobs,
    @Inject(Explorer) private readonly explorer: Explorer,
  ) {}

  /** Before any other module's `onModuleInit`, so that those can use locks. */
  async init(): Promise<void> {
    try {
      await this.explorer.explore();
      await this.store.boot();
      this.store.on('ready', () => this.explorer.reportLateModules());
    } catch (error) {
      // Nest runs no shutdown hook after a failed boot.
      await this.close();
      throw error;
    }
  }

  /** After every other module's `onApplicationBootstrap`, so that no job starts before what it uses is ready. */
  async bootstrap(): Promise<void> {
    await this.scheduler.bootstrap();
    for (const [candidate, { key, ttl }] of this.explorer.candidates) this.leaders.elect(key, ttl, candidate);
  }

  /** Before any other module's `onModuleDestroy`: starts nothing new, and lets what runs finish. */
  drain(): Promise<boolean> {
    return (this.draining ??= this.finishAll());
  }

  /** Each of the two modules calls this. The later one closes, so that every other hook can use locks. */
  async moduleShutDown(): Promise<void> {
    this.modulesShutDown++;
    if (this.modulesShutDown === 2) await this.close();
  }

  private finishAll(): Promise<boolean> {
    this.shutdownDeadline = this.settings.clock.monotonic() + this.settings.shutdownTimeout;
    this.declaredJobs.stopAll();
    // Runs and leaders first, because they may still take locks.
    const runsEnded = Promise.all([this.scheduler.drain(), this.leaders.close()]);
    return this.finishInTime(runsEnded.then(() => this.withLockCalls.drain()));
  }

  private async close(): Promise<void> {
    const isInTime = await this.drain();
    // Requests and hooks may have begun more since the drain.
    this.withLockCalls.refuseNewCalls();
    if (isInTime) await this.finishInTime(this.scheduler.drain().then(() => this.withLockCalls.drain()));
    this.locks.close();
    this.leases.abortAll();
    await within(this.settings.clock, WIND_DOWN, this.presence.leave(), ignore);
    await this.store.close();
    this.explorer.close();
  }

  /** At the deadline it aborts every holder, and waits only a little longer. */
  private finishInTime(work: Promise<void>): Promise<boolean> {
    const { clock } = this.settings;
    const finished = work.then(() => true);
    return within(clock, this.shutdownDeadline - clock.monotonic(), finished, () => {
      this.locks.queues.refuse(clock.monotonic());
      this.leases.abortAll();
      return within(clock, WIND_DOWN, finished, () => false);
    });
  }
}
