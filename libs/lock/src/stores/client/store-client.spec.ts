import { expect, test } from '@jest/globals';
import { boot } from '../../../../../test/support/fixtures.js';
import { World } from '../../../../../test/support/simulation.js';
import { MemoryStore } from '../drivers/memory.js';

async function withOwnStore() {
  const world = new World();
  const store = new MemoryStore(world.data, world.clock);
  return { world, store, ...(await boot({ store, clock: world.clock })) };
}

const throwsAtOnce = () => {
  throw new TypeError('not ready');
};

test.each([
  ['acquire', ({ locks }) => locks.tryAcquire('key', '5s')],
  ['renew', async ({ locks }) => (await locks.acquire('key', '5s')).extend('5s')],
  ['leases', ({ locks }) => locks.list()],
  ['read', ({ jobs }) => jobs.history('job')],
  ['recordKeys', ({ jobs }) => jobs.keys()],
])('a store whose %s throws at once gives the caller a store error', async (method, call) => {
  const app = await withOwnStore();
  app.store[method] = throwsAtOnce;
  await expect(call(app)).rejects.toMatchObject({ reason: 'unreachable', detail: 'not ready' });
});

test('a store whose other methods throw at once harms nothing', async () => {
  const { world, store, locks } = await withOwnStore();
  const lock = await locks.acquire('key', '1s');
  Object.assign(store, { onWake: throwsAtOnce, release: throwsAtOnce, raiseTokens: throwsAtOnce });
  const next = locks.acquire('key', '1s', { wait: '1m' });
  await world.advance(100);
  expect(await lock.release()).toBe(false);
  world.data.reset();
  expect(await world.finish(next)).toMatchObject({ guarded: true });
  store.heartbeat = throwsAtOnce;
  expect(await locks.ping()).toMatchObject({ state: 'down', error: expect.stringContaining('not ready') });
});

test('a store that gives too few answers grants nothing', async () => {
  const { store, locks } = await withOwnStore();
  store.acquire = async () => [];
  await expect(locks.tryAcquire('key', '5s')).rejects.toThrow('one answer for each request');
});

test("a store of the app's own serves one prefix, also after it was reset", async () => {
  const world = new World();
  const join = (prefix) => boot({ ...world.instance(prefix).options, prefix });
  await Promise.all([join('shop'), join('shop')]);
  await expect(join('billing')).rejects.toThrow(/prefix "shop", so "billing" would share its locks/);
  world.data.reset();
  await world.advance(3000);
  await expect(join('billing')).rejects.toMatchObject({ code: 'LOCK_CONFIG' });
});

test('a store that answers heartbeats but grants nothing is down until a grant works', async () => {
  const { world, store, locks } = await withOwnStore();
  store.acquire = throwsAtOnce;
  await expect(locks.tryAcquire('key', '5s')).rejects.toThrow('not ready');
  for (let beat = 0; beat < 5; beat++, await world.advance(500)) expect(locks.status().state).toBe('down');
  delete store.acquire;
  await world.advance(500);
  expect(locks.status().state).toBe('up');
});

test('a record that vanishes is restored although the store says that it lost nothing', async () => {
  const { world, jobs } = await withOwnStore();
  await jobs.register({ key: 'job', ttl: '5s', every: '1s', handler() {} });
  await jobs.pause('job');
  await world.advance(2000);
  world.data.deleteRecord('job:job');
  await world.advance(2000);
  expect(await jobs.list()).toMatchObject([{ paused: true }]);
});

test('a grant whose answer arrives after a reset is restored like the others', async () => {
  const { world, store, locks } = await withOwnStore();
  const acquire = store.acquire.bind(store);
  store.acquire = (requests) => acquire(requests).then((answers) => world.sleep(1000).then(() => answers));
  const granting = locks.acquire('key', '1m');
  await world.advance(100);
  world.data.reset();
  await world.advance(4000);
  expect(await locks.list()).toMatchObject([{ key: 'key' }]);
  expect(await (await granting).release()).toBe(true);
});

test('the store is asked to keep its grace period while a restore fails and is tried again', async () => {
  const { world, store, locks } = await withOwnStore();
  await locks.acquire('key', '1m');
  const heartbeat = store.heartbeat.bind(store);
  let isRestoring;
  store.heartbeat = (request) => (({ isRestoring } = request), heartbeat());
  store.renew = throwsAtOnce;
  world.data.reset();
  await world.advance(1500);
  expect(isRestoring).toBe(true);
  delete store.renew;
  await world.advance(1000);
  expect([isRestoring, await locks.list()]).toMatchObject([false, [{ key: 'key' }]]);
});
