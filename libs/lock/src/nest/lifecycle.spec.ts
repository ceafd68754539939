import { expect, test } from '@jest/globals';
import { Inject } from '@nestjs/common';
import { boot } from '../../../../test/support/fixtures.js';
import { World } from '../../../../test/support/simulation.js';
import { currentLock, DistributedLockService, LeaderElectionService, WithLock } from '../index.js';

/** An app with a provider that notes when it is destroyed. */
async function start({ imports, providers = [] } = {}) {
  const world = new World();
  const log = [];
  const database = { provide: 'database', useValue: { onModuleDestroy: () => log.push('destroyed') } };
  const booted = await boot(world.instance('a').options, { imports, providers: [database, ...providers] });
  const work = (name) => () => world.sleep(100).then(() => log.push(name));
  const close = async () => {
    await world.finish(booted.app.close());
    return { log, leases: world.data.leaseKeys(), timers: world.clock.timers.size };
  };
  return { ...booted, world, log, work, close };
}

test('withLock calls that queue behind each other all run before any provider is destroyed', async () => {
  const { world, locks, work, close } = await start();
  for (const name of ['first', 'second', 'third']) void locks.withLock('key', '5s', work(name));
  await world.advance(10);
  expect(await close()).toEqual({ log: ['first', 'second', 'third', 'destroyed'], leases: [], timers: 0 });
});

test('two withLock calls made just before the close both run in the drain', async () => {
  const { locks, work, close } = await start();
  for (const name of ['first', 'second']) void locks.withLock('key', '5s', work(name));
  expect(await close()).toEqual({ log: ['first', 'second', 'destroyed'], leases: [], timers: 0 });
});

test('a withLock call that waits for another instance is refused, and does not hold the shutdown up', async () => {
  const { world, app, locks, work, log } = await start();
  const other = await boot(world.instance('b').options);
  await other.locks.acquire('key', '5s');
  const waiting = locks.withLock('key', '5s', work('late'), { wait: Infinity }).catch(({ reason }) => reason);
  await world.advance(10);
  await app.close();
  expect([await waiting, log]).toEqual(['closed', ['destroyed']]);
});

test('workers that keep calling withLock until their own hook neither hold the shutdown up nor fail', async () => {
  let stopped = false;
  const onModuleDestroy = () => {
    stopped = true;
    return workers;
  };
  const { world, locks, work, close } = await start({
    providers: [{ provide: 'workers', useValue: { onModuleDestroy } }],
  });
  const worker = async (key) => {
    while (!stopped) await locks.withLock(key, '5s', work(key));
  };
  const workers = Promise.all(['shared', 'shared', 'own'].map(worker));
  await world.advance(250, 10);
  const began = world.clock.monotonic();
  expect(await close()).toMatchObject({ leases: [], timers: 0 });
  expect(world.clock.monotonic() - began).toBeLessThan(1000);
});

test('a run that is draining may still wait for a lock', async () => {
  const { world, jobs, locks, work, log, close } = await start();
  const other = await boot(world.instance('b').options);
  void other.locks.withLock('key', '5s', () => world.sleep(3000));
  await jobs.register({
    key: 'job',
    ttl: '5s',
    every: '300d',
    handler: () => locks.withLock('key', '5s', work('ran')),
  });
  await jobs.trigger('job');
  await close();
  expect(log).toEqual(['ran', 'destroyed']);
});

test('a withLock body that a shutdown hook did not await still ends and releases before the store closes', async () => {
  const inject = [DistributedLockService];
  const useFactory = (locks) => ({
    beforeApplicationShutdown: () => void locks.withLock('key', '5s', work('hook')).catch(String),
  });
  const { work, close } = await start({ providers: [{ provide: 'late', inject, useFactory }] });
  expect(await close()).toEqual({ log: ['destroyed', 'hook'], leases: [], timers: 0 });
});

test('elect() during the shutdown stands for nothing, and leaves no timer', async () => {
  class Late {
    constructor(@Inject(LeaderElectionService) readonly leaders) {}
    onModuleDestroy() {
      this.leaders.elect('relay', '5s', { onLeadershipAcquired: () => log.push('led') });
    }
  }
  const { log, close } = await start({ providers: [Late] });
  expect(await close()).toEqual({ log: ['destroyed'], leases: [], timers: 0 });
});

test('a factory-made @WithLock provider in a global module imported earlier can lock in its first and last hooks', async () => {
  const held = [];
  class Early {
    @WithLock('early', '5s')
    async onModuleInit() {
      held.push(currentLock().key);
    }
    @WithLock('late', '5s')
    async onApplicationShutdown() {
      held.push(currentLock().key);
    }
  }
  const global = {
    module: class {},
    global: true,
    providers: [{ provide: Early, useFactory: () => new Early() }],
  };
  await (await start({ imports: [global] })).close();
  expect(held).toEqual(['early', 'late']);
});
