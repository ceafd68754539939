import type { INestApplicationContext } from '@nestjs/common';
import { setTimeout as sleep } from 'node:timers/promises';
import type { LockModuleOptions } from '../../config/options.js';
import { ExclusiveJobsService } from '../../jobs/exclusive-jobs.service.js';
import { DistributedLockService } from '../../locks/distributed-lock.service.js';
import { LeaderElectionService } from '../../locks/leader-election.service.js';
import { openApp } from '../../open-app.js';
import { Stores } from '../../stores/stores.js';

export type Instance = Awaited<ReturnType<Rig['boot']>>;
export type Cases = Record<string, (rig: Rig) => Promise<void>>;

/** Boots instances on the store under test, and closes them after the case. */
export class Rig {
  private readonly apps: INestApplicationContext[] = [];

  constructor(
    private readonly options: () => LockModuleOptions | Promise<LockModuleOptions>,
    readonly prefix: string,
    readonly childModule?: string,
  ) {}

  async url(): Promise<string | undefined> {
    return (await this.options()).url;
  }

  async boot(instanceId: string) {
    const app = await openApp({
      ...(await this.options()),
      prefix: this.prefix,
      instanceId,
      shutdownTimeout: '2s',
    });
    this.apps.push(app);
    const stores = app.get(Stores);
    return {
      app,
      locks: app.get(DistributedLockService),
      jobs: app.get(ExclusiveJobsService),
      leaders: app.get(LeaderElectionService),
      storeFor: (key: string) => stores.linkFor(key).store,
    };
  }

  fleet(size: number) {
    return Promise.all(Array.from({ length: size }, (_, index) => this.boot(`instance-${index}`)));
  }

  async close(): Promise<void> {
    await Promise.all(this.apps.map((app) => app.close()));
  }
}

export async function until(what: string, condition: () => unknown): Promise<void> {
  for (const deadline = Date.now() + 15_000; !(await condition()); await sleep(10)) {
    if (Date.now() > deadline) throw new Error(`Timed out waiting until ${what}`);
  }
}
