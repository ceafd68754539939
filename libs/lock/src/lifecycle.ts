import { Inject, Injectable } from '@nestjs/common';
import { DiscoveryService } from '@nestjs/core';
import { ignore, within } from './clock.js';
import { LOCK_SETTINGS, type Settings } from './config/settings.js';
import { JobScheduler } from './jobs/job-scheduler.js';
import { JobsExplorer } from './jobs/jobs.explorer.js';
import { DistributedLockService } from './locks/distributed-lock.service.js';
import { LEADER_ELECTION, LeaderElectionService } from './locks/leader-election.service.js';
import { supplyLocks } from './locks/with-lock.decorator.js';
import { Stores } from './stores/stores.js';

/** How long a body that has been told to stop gets to do so, and release. */
const WIND_DOWN = 1000;

/** The library's start and end, in order. */
@Injectable()
export class Lifecycle {
  private draining?: Promise<void>;

  constructor(
    @Inject(LOCK_SETTINGS) private readonly settings: Settings,
    @Inject(DiscoveryService) private readonly discovery: DiscoveryService,
    @Inject(Stores) private readonly stores: Stores,
    @Inject(DistributedLockService) private readonly locks: DistributedLockService,
    @Inject(LeaderElectionService) private readonly leaders: LeaderElectionService,
    @Inject(JobsExplorer) private readonly explorer: JobsExplorer,
    @Inject(JobScheduler) private readonly scheduler: JobScheduler,
  ) {}

  async init(): Promise<void> {
    for (const instance of this.instances()) supplyLocks(instance, this.locks);
    try {
      await this.explorer.explore();
      await this.stores.start();
    } catch (error) {
      // Nest runs no shutdown hook after a failed boot.
      await this.close();
      throw error;
    }
  }

  async bootstrap(): Promise<void> {
    await this.scheduler.bootstrap();
    for (const instance of this.instances()) {
      const election = instance.constructor && Reflect.getMetadata(LEADER_ELECTION, instance.constructor);
      if (election) this.leaders.elect(election.key, election.ttl, instance);
    }
  }

  /** Starts nothing new, and lets what runs finish while the app's other providers still work. */
  drain(): Promise<void> {
    return (this.draining ??= (async () => {
      const { clock, shutdownTimeout } = this.settings;
      this.explorer.close();
      this.scheduler.stopAll();
      const finished = Promise.all([
        this.scheduler.runner.work.idle(),
        this.locks.bodies.idle(),
        this.leaders.resignAll(),
      ]).then(ignore);
      await within(clock, shutdownTimeout, finished, () => {
        this.scheduler.runner.leases.abortAll();
        this.locks.abortAll();
        return within(clock, WIND_DOWN, finished, ignore);
      });
    })());
  }

  /** Last, so that requests still being served can use locks until then. */
  async close(): Promise<void> {
    await this.drain();
    this.scheduler.runner.leases.abortAll();
    this.locks.abortAll();
    await this.stores.close();
    // Calls that were in flight may have become holders or waiters meanwhile.
    this.locks.abortAll();
  }

  private instances() {
    const wrappers = [...this.discovery.getProviders(), ...this.discovery.getControllers()];
    return new Set(
      wrappers
        .filter(
          (wrapper) =>
            wrapper.instance && typeof wrapper.instance === 'object' && wrapper.isDependencyTreeStatic(),
        )
        .map(({ instance }) => instance),
    );
  }
}
