import type { Type } from '@nestjs/common';
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { LockModuleOptions } from '../../config/options.js';
import { resolveSettings } from '../../config/settings.js';
import { ExclusiveJobsService } from '../../jobs/exclusive-jobs.service.js';
import { DistributedLockService } from '../../locks/distributed-lock.service.js';
import { LeaderElectionService } from '../../locks/leader-election.service.js';
import { openApp } from '../../nest/open-app.js';
import { openShards } from '../../stores/client/open-shards.js';
import type { LockStore } from '../../stores/lock-store.js';

export interface ConformanceTarget {
  /** Options for one more client of the store. It starts empty, or keeps the suite's own prefix apart. */
  options: () => LockModuleOptions | Promise<LockModuleOptions>;
  /**
   * The path of a JavaScript module whose default export is `options`, for the cases with child processes. Not needed
   * with a `url`. `false` leaves those cases out, for a store that lives in one process.
   */
  childModule?: string | false;
  /** Deletes all that the store holds for this prefix, behind its clients' backs. `false` leaves that case out. */
  loseData?: ((prefix: string) => unknown) | false;
  /** `false` leaves out the case for `onWake`, for a store whose waiters only poll. */
  wakeUps?: boolean;
}

export type Instance = Awaited<ReturnType<Rig['boot']>>;
export type Cases = Record<string, (rig: Rig) => Promise<void>>;

/** Boots instances on the store under test, and closes them after the case. */
export class Rig {
  private readonly opened: { close(): Promise<void> }[] = [];

  constructor(
    private readonly target: ConformanceTarget,
    readonly prefix: string,
  ) {}

  get childModule(): string | undefined {
    return this.target.childModule || undefined;
  }

  async loseData(): Promise<void> {
    const { loseData } = this.target;
    assert.ok(
      loseData,
      'Give storeConformance a loseData function, or false if the store can never lose any',
    );
    await loseData(this.prefix);
  }

  async url(): Promise<string | undefined> {
    return (await this.target.options()).url;
  }

  async boot(instanceId: string, providers: Type[] = []) {
    const app = await openApp(
      {
        ...(await this.target.options()),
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
  async store(instanceId?: string): Promise<LockStore> {
    const settings = resolveSettings({ ...(await this.target.options()), prefix: this.prefix, instanceId });
    const [store] = await openShards(settings);
    if (store !== settings.store) this.opened.push(store);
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
