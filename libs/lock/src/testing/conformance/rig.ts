import type { Type } from '@nestjs/common';
import { setTimeout as sleep } from 'node:timers/promises';
import type { LockModuleOptions } from '../../config/options.js';
import { resolveSettings } from '../../config/settings.js';
import { ExclusiveJobsService } from '../../jobs/exclusive-jobs.service.js';
import { DistributedLockService } from '../../locks/distributed-lock.service.js';
import { LeaderElectionService } from '../../locks/leader-election.service.js';
import { openApp } from '../../nest/open-app.js';
import { openShards } from '../../stores/client/open-shards.js';
import type { LockStore } from '../../stores/lock-store.js';

export type Instance = Awaited<ReturnType<Rig['boot']>>;
export type Cases = Record<string, (rig: Rig) => Promise<void>>;

/** Boots instances on the store under test, and closes them after the case. */
export class Rig {
  private readonly opened: { close(): Promise<void> }[] = [];

  constructor(
    private readonly options: () => LockModuleOptions | Promise<LockModuleOptions>,
    readonly prefix: string,
    readonly childModule?: string,
  ) {}

  async url(): Promise<string | undefined> {
    return (await this.options()).url;
  }

  async boot(instanceId: string, providers: Type[] = []) {
    const app = await openApp(
      {
        ...(await this.options()),
        prefix: this.prefix,
        instanceId,
        shutdownTimeout: '2s',
      },
      { providers },
    );
    this.opened.push(app);
    return {
      app,
      locks: app.get(DistributedLockService),
      jobs: app.get(ExclusiveJobsService),
      leaders: app.get(LeaderElectionService),
    };
  }

  /** One client of the store itself, or of its first shard, once it grants. */
  async store(): Promise<LockStore> {
    const settings = resolveSettings({ ...(await this.options()), prefix: this.prefix });
    const [store] = await openShards(settings);
    if (!settings.store) this.opened.push(store);
    await until('the store grants', () => store.heartbeat().then(({ grace }) => grace <= 0));
    return store;
  }

  fleet(size: number) {
    return Promise.all(Array.from({ length: size }, (_, index) => this.boot(`instance-${index}`)));
  }

  async close(): Promise<void> {
    await Promise.all(this.opened.map((one) => one.close()));
  }
}

export async function until(what: string, condition: () => unknown): Promise<void> {
  for (const deadline = Date.now() + 15_000; !(await condition()); await sleep(10)) {
    if (Date.now() > deadline) throw new Error(`Timed out waiting until ${what}`);
  }
}
