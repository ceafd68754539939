import { expect, test } from '@jest/globals';
import * as fc from 'fast-check';
import { createStore } from 'nestjs-exclusive-cron';
import { boot } from '../../../../../test/support/fixtures.js';
import { sleep } from '../../../../../test/support/until.js';
import { ManualClock } from '../../testing/manual-clock.js';
import { MemoryDriver } from '../drivers/memory.js';
import { GenericStore } from './generic.store.js';

const SEED = { seed: 20270106, numRuns: 100 };

/** Clients of one database whose clock a test can step. `wrap` stands between a client and each of its calls. */
async function database(count, wrap = (call) => call()) {
  const clock = new ManualClock(Date.parse('2027-03-01'));
  const data = new MemoryDriver(clock);
  const server = { step: 0, name: 'first', calls: 0 };
  const driver = {
    read: (keys) =>
      wrap(async () => {
        server.calls++;
        return { ...(await data.read(keys)), now: data.now + server.step, server: server.name };
      }),
    write: (writes) =>
      wrap(() => {
        server.calls++;
        return data.write(writes);
      }),
    list: (prefix) => data.list(prefix),
    deleteExpired: (before) => data.deleteExpired(before),
  };
  const connect = () => new GenericStore(driver, { prefix: 'lock', clock, foundingGrace: 0 });
  const clients = Array.from({ length: count }, connect);
  const pass = async (time) => {
    await clock.advance(time);
    for (const client of clients) await client.heartbeat();
    await clock.advance(0);
  };
  await pass(0);
  return { data, server, clients, connect, pass };
}

const acquire = async (store, owner, { key = 'key', ttl = 1000 } = {}) =>
  (await store.acquire([{ key, owner, ttl }]))[0];
const release = async (store, owner, key = 'key') => (await store.release([{ key, owner }]))[0];

test('in any order of the calls to the driver, a key has one holder and its tokens grow', () =>
  fc.assert(
    fc.asyncProperty(fc.scheduler(), async (order) => {
      let isRacing = false;
      // Once before the call and once after it, as for a request and its reply.
      const delay = () => isRacing && order.schedule(Promise.resolve());
      const { clients } = await database(3, async (call) => {
        await delay();
        const result = await call();
        await delay();
        return result;
      });
      isRacing = true;
      const events = [];
      const contend = async (store, index) => {
        for (let round = 0; round < 4; round++) {
          const owner = `${index}-${round}`;
          const token = await acquire(store, owner);
          if (typeof token !== 'number') continue;
          events.push(token);
          expect(await store.renew([{ key: 'key', owner, ttl: 2000 }])).toEqual([true]);
          events.push(token);
          expect(await release(store, owner)).toBe(true);
        }
      };
      await order.waitFor(Promise.all(clients.map(contend)));
      const tokens = [...new Set(events)].sort((a, b) => a - b);
      expect(tokens).not.toEqual([]);
      expect(events).toEqual(tokens.flatMap((token) => [token, token]));
    }),
    SEED,
  ));

test('a log is its last entries, however it is cut into pages, and leaves no row behind', () => {
  const entries = fc.array(fc.constantFrom(1, 1, 1, 900, 2500), { maxLength: 40 });
  const swaps = fc.array(
    fc.record({ by: fc.nat(1), entries, keep: fc.constantFrom(1, 5, 100), settles: fc.boolean() }),
    {
      minLength: 1,
      maxLength: 25,
    },
  );
  return fc.assert(
    fc.asyncProperty(swaps, fc.integer({ min: 1, max: 120 }), async (steps, limit) => {
      const { clients, data, pass } = await database(2);
      let [model, body, count] = [[], null, 0];
      for (const { by, entries: sizes, keep, settles } of steps) {
        const log = sizes.map((size) => `${count++}`.padEnd(size));
        const next = `${body}+`;
        await clients[by].swap([{ key: 'key', expected: body, next, log, keep }], false);
        body = next;
        if (log.length > 0) model = [...model, ...log].slice(-keep);
        if (settles) await pass(0);
        expect(await clients[1 - by].logs([{ key: 'key', limit }])).toEqual([model.slice(-limit)]);
      }
      await clients[0].swap([{ key: 'key', expected: body, next: null, log: [], keep: 1 }], false);
      await pass(6000);
      expect([...data.rows.keys()]).toEqual(['lock/epoch/state']);
    }),
    SEED,
  );
});

test('rows do not pile up: not of locks, waiters or renewals, nor of a long history', async () => {
  const { clients, data, pass } = await database(1);
  const [store] = clients;
  for (let round = 0; round < 2000; round++) {
    const key = `key-${round}`;
    await acquire(store, 'holder', { key });
    await store.acquire([{ key, owner: 'next', ttl: 1000, waiter: { id: 'dead', ticket: 1 } }]);
    if (round % 2) await release(store, 'holder', key);
    const swap = { key: 'job', expected: round ? `${round - 1}` : null, next: `${round}`, ttl: 1000 };
    await store.swap([{ ...swap, log: ['entry'], keep: 100 }], false);
    await store.renewRecords([{ key: 'job', marker: swap.next, ttl: 1000 }]);
  }
  await pass(12_000);
  expect(data.rows.size).toBeLessThanOrEqual(10);
});

test('an unused key costs two calls, and a renewal or a release one', async () => {
  const { clients, server } = await database(1);
  await clients[0].heartbeat();
  const callsOf = async (work) => {
    server.calls = 0;
    expect(await work()).toBeTruthy();
    return server.calls;
  };
  expect(await callsOf(() => acquire(clients[0], 'a'))).toBe(2);
  expect(await callsOf(() => clients[0].renew([{ key: 'key', owner: 'a', ttl: 1000 }]))).toBe(1);
  expect(await callsOf(() => release(clients[0], 'a'))).toBe(1);
  expect(await callsOf(() => acquire(clients[0], 'b'))).toBe(2);
});

test.each([
  ['a restart', ({ server }) => (server.name = 'second')],
  ['a step forward of the clock', ({ server }) => (server.step = 3_600_000)],
  ['a step back of the clock', ({ server }) => (server.step = -3_600_000)],
  [
    'a restored backup',
    ({ data }, backup) => [data.rows.clear(), backup.forEach((row) => data.rows.set(row.key, row))],
  ],
])('after %s nothing is granted until a new epoch, and tokens still grow', async (_, harm) => {
  const world = await database(2);
  const [holder, other] = world.clients;
  const backup = [...world.data.rows.values()];
  const token = await acquire(holder, 'a');
  await world.pass(500);
  const before = await other.heartbeat();
  harm(world, backup);
  await expect(acquire(other, 'b')).rejects.toMatchObject({ reason: 'recovering' });
  await release(other, 'b').catch(String);
  const after = await other.heartbeat();
  expect([after.epoch === before.epoch, after.grace, (await holder.heartbeat()).epoch]).toEqual([
    false,
    2000,
    after.epoch,
  ]);
  await world.pass(2001);
  expect(await acquire(other, 'c', { key: 'another' })).toBeGreaterThan(token);
});

test('a step back of the clock is noticed by an instance that boots after it', async () => {
  const { clients, server, connect, pass } = await database(1);
  const token = await acquire(clients[0], 'a');
  await pass(20_000);
  server.step = -3_600_000;
  clients[0] = connect();
  await pass(0);
  await pass(2001);
  expect(await acquire(clients[0], 'b')).toBeGreaterThan(token);
});

test('a driver whose publish fails harms neither the release nor the process', async () => {
  const driver = Object.assign(new MemoryDriver(), {
    publish: () => Promise.reject(new Error('no channel')),
  });
  const { locks } = await boot({ store: createStore(driver) });
  const first = await locks.acquire('key', '5s');
  const next = locks.acquire('key', '5s');
  await sleep(50);
  expect([await first.release(), (await next).guarded]).toEqual([true, true]);
});

test("a lease that was inserted into a grace period does not keep out its key's holder", async () => {
  const { clients, data, connect, pass } = await database(1);
  const [holder] = clients;
  const token = await acquire(holder, 'holder', { ttl: 60_000 });
  await pass(10);
  data.rows.clear();
  const newcomer = connect();
  await newcomer.heartbeat();
  await newcomer.heartbeat();
  await holder.heartbeat();
  await expect(acquire(newcomer, 'newcomer')).rejects.toMatchObject({ reason: 'recovering' });
  expect(await holder.renew([{ key: 'key', owner: 'holder', ttl: 60_000, grant: { token, at: 0 } }])).toEqual(
    [true],
  );
});

test('a row that is not JSON fails its own key alone', async () => {
  const { clients, data } = await database(1);
  data.rows.set('lock/lease/bad', { key: 'lock/lease/bad', version: '1', value: '{', expiresAt: null });
  const answers = await clients[0].acquire(['bad', 'good'].map((key) => ({ key, owner: 'a', ttl: 1000 })));
  expect(answers).toEqual([expect.objectContaining({ reason: 'rejected' }), expect.any(Number)]);
});

test('one store from createStore serves several apps, and keeps their prefixes apart', async () => {
  const store = createStore(new MemoryDriver());
  const [shop, sameShop, blog] = await Promise.all(
    ['shop', 'shop', 'blog'].map((prefix) => boot({ store, prefix })),
  );
  await shop.locks.acquire('key', '5s');
  expect(await sameShop.locks.tryAcquire('key', '5s')).toBeNull();
  expect(await blog.locks.tryAcquire('key', '5s')).not.toBeNull();
  expect(() => createStore({ read() {} })).toThrow('lacks write, list, deleteExpired');
});
