import { describe, expect, test } from '@jest/globals';
import * as fc from 'fast-check';
import { Redis } from 'ioredis';
import { once } from 'node:events';
import { RedisServer, startCluster, startRedisNodes } from '../../libs/dev-servers/src/index.js';
import { systemClock } from '../../libs/lock/src/util/clock.js';
import { RedisConnection } from '../../libs/lock/src/stores/redis/redis-connection.js';
import { RedisStore } from '../../libs/lock/src/stores/redis/redis.store.js';
import { RedisAcceptor } from '../../libs/lock/src/stores/quorum/redis-acceptor.js';
import { QuorumStore } from '../../libs/lock/src/stores/quorum/quorum.store.js';
import { boot, granted, later } from '../support/fixtures.js';
import { Link } from '../support/proxy.js';
import { sleep, until } from '../support/until.js';

const UNAVAILABLE = { code: 'LOCK_STORE_UNAVAILABLE' };
const LEASES = 'lock:{0}:leases';
const leaseNames = async (redis, hash = LEASES) =>
  (await redis.call('HKEYS', hash)).filter((name) => !name.startsWith('.'));

async function behindLink(options = {}) {
  const redis = later(await RedisServer.start());
  const link = later(await Link.to(redis.port));
  return { redis, link, ...(await boot({ url: link.through(redis.url), storeTimeout: 400, ...options })) };
}

async function direct(Store, { url }) {
  const settings = { prefix: 'lock', instanceId: 'direct', storeTimeout: 2000 };
  const store = later(
    new Store(new RedisConnection(new Redis(url, { lazyConnect: true }), settings), settings),
  );
  await store.heartbeat();
  return store;
}

test('a lock is a stamp and an owner, and once released or expired leaves nothing of its own', async () => {
  const { redis, locks } = await behindLink({ instanceId: 'api-1', storeTimeout: '2s' });
  const keysAtBoot = new Set(await redis.call('KEYS', '*'));
  const lock = await locks.acquire('key', '5s');
  expect(await redis.call('HGET', LEASES, 'lock:key')).toMatch(/^\d{13} api-1#\S+$/);
  expect((await locks.list())[0].expiresIn).toBeGreaterThan(4000);
  await expect(locks.acquire('key', '5s', { wait: 50 })).rejects.toThrow('still held');
  await lock.release();
  // Far more than one sample for each heartbeat could clear in time.
  await Promise.all(
    Array.from({ length: 10_000 }, (_, index) => locks.acquire(`forgotten-${index}`, '2s', { renew: false })),
  );
  await until(async () => !(await leaseNames(redis)).length, 10_000);
  expect(new Set(await redis.call('KEYS', '*'))).toEqual(keysAtBoot);
});

test('a release while a renewal is in flight is no loss and leaves no key', async () => {
  const { redis, link, locks } = await behindLink({ storeTimeout: '2s' });
  const events = [];
  locks.events.subscribe(({ type }) => events.push(type));
  const lock = await locks.acquire('key', 900);
  link.hold('down');
  await sleep(340);
  const releasing = lock.release();
  link.heal();
  expect(await releasing).toBe(true);
  await sleep(400);
  expect(events).toEqual(['acquired']);
  expect(await leaseNames(redis)).toEqual([]);
});

test('a lease survives an outage shorter than its TTL, and aborts on time in a longer one', async () => {
  const { link, locks } = await behindLink();
  const lock = await locks.acquire('key', 2400);
  link.cut();
  await sleep(1000);
  link.heal();
  await sleep(1800);
  lock.assertHeld();
  link.hold('up', 'down');
  const cut = performance.now();
  await once(lock.signal, 'abort');
  expect(performance.now() - cut).toBeLessThan(2400 + 150);
  expect(await lock.release()).toBe(false);
});

test.each(['up', 'down'])(
  'an acquire that times out with the link held %s leaves no orphan',
  async (direction) => {
    const { link, locks } = await behindLink();
    await (await locks.acquire('warm-up', '1s')).release();
    link.hold(direction);
    await expect(locks.tryAcquire('key', '1h')).rejects.toMatchObject(UNAVAILABLE);
    link.heal();
    await granted(locks);
    expect((await locks.list())[0].expiresIn).toBeLessThanOrEqual(5000);
  },
);

test('during an outage callers fail fast, and the circuit closes within 2 s of the return', async () => {
  const { link, locks } = await behindLink();
  link.hold('up', 'down');
  expect(await locks.ping()).toMatchObject({ state: 'down' });
  const timer = sleep(100, 'slow');
  expect(
    await Promise.race([
      timer,
      Promise.allSettled(Array.from({ length: 200 }, () => locks.tryAcquire('key', '1s'))).then(
        (all) => all[199].reason,
      ),
    ]),
  ).toMatchObject(UNAVAILABLE);
  link.heal();
  await until(() => locks.tryAcquire('key', '1s').catch(() => null), 2000);
});

test('a deleted lease aborts its holder at the next renewal; SCRIPT FLUSH and a garbled lease do no harm', async () => {
  const { redis, locks } = await behindLink();
  await redis.call('HSET', LEASES, 'lock:garbled', 'x\n[');
  const [kept, deleted, garbled] = await Promise.all(
    ['kept', 'deleted', 'garbled'].map((key) => locks.tryAcquire(key, 900)),
  );
  await redis.call('SCRIPT', 'FLUSH');
  await redis.call('HDEL', LEASES, 'lock:deleted');
  await sleep(1000);
  await redis.call('SCRIPT', 'FLUSH');
  expect(deleted.signal.reason.reason).toBe('taken');
  expect([await kept.release(), await garbled.release()]).toEqual([true, true]);
});

test('out of memory, a release still works, also in a batch with a waiter that leaves', async () => {
  const { redis, locks } = await behindLink();
  const [mine] = await Promise.all(['mine', 'busy'].map((key) => locks.acquire(key, '1m')));
  const stop = new AbortController();
  const waiting = locks.acquire('busy', '1m', { signal: stop.signal }).catch(() => 'left');
  await until(async () => (await redis.call('HGET', LEASES, 'lock:busy')).includes('\n'));
  await redis.call('CONFIG', 'SET', 'maxmemory', 100_000);
  stop.abort();
  expect([await mine.release(), await waiting]).toEqual([true, 'left']);
  expect(await leaseNames(redis)).toEqual(['lock:busy']);
});

test('waiters get their turns by ticket and id, whoever has left or died', async () => {
  const { redis } = await behindLink();
  const store = await direct(RedisStore, redis);
  // Each id ends with the one before it.
  const id = fc.constantFrom('a#1', 'a a#1', 'b a a#1', 'a#10', 'b#1', 'c#1');
  const step = fc.record({
    id,
    ticket: fc.constantFrom(1, 9, 10, 1_800_000_000_000),
    fate: fc.constantFrom('stays', 'stays', 'leaves', 'dies'),
  });
  let round = 0;
  await fc.assert(
    fc.asyncProperty(fc.array(step, { maxLength: 12, size: 'max' }), async (steps) => {
      const key = `key-${round++}`;
      const ask = async (owner, waiter?) => (await store.acquire([{ key, owner, ttl: 5000, waiter }]))[0];
      const queue = new Map();
      await ask('holder');
      for (const { fate, ...waiter } of steps) {
        await ask('refused', waiter);
        if (fate === 'stays') queue.set(waiter.id, waiter);
        else queue.delete(waiter.id);
        if (fate === 'leaves') await store.release([{ key, owner: waiter.id }]);
        if (fate !== 'dies') continue;
        const value = await redis.call('HGET', LEASES, key);
        const line = new RegExp(`(\\n\\d{13}) \\d{13}(\\t${waiter.id}(\\n|$))`);
        await redis.call('HSET', LEASES, key, value.replace(line, '$1 0000000000001$2'));
      }
      await store.release([{ key, owner: 'holder' }]);
      const turns = [...queue.values()].sort((a, b) => a.ticket - b.ticket || (a.id < b.id ? -1 : 1));
      for (const [turn, waiter] of turns.entries()) {
        for (const early of turns.slice(turn + 1)) {
          expect(await ask('early', early)).toMatchObject({ owner: null });
        }
        expect(await ask('next', waiter)).toEqual(expect.any(Number));
        await store.release([{ key, owner: 'next' }]);
      }
      expect(await redis.call('HEXISTS', LEASES, key)).toBe(0);
    }),
    { seed: 7, numRuns: 100 },
  );
});

test('if the whole hash of leases is evicted, its holders put them back before anything is granted', async () => {
  const { redis, locks } = await behindLink();
  const lock = await locks.acquire('key', '1m');
  await redis.call('DEL', LEASES);
  await expect(locks.tryAcquire('key', '1s')).rejects.toMatchObject({ reason: 'recovering' });
  await granted(locks, 'other');
  expect([await locks.tryAcquire('key', '1s'), await lock.release()]).toEqual([null, true]);
});

test('a demoted primary is a store error, not "held", and needs no restart', async () => {
  const { redis, locks } = await behindLink();
  const nowhere = later(await Link.to(redis.port));
  nowhere.cut();
  await locks.acquire('held', '1m');
  await redis.call('REPLICAOF', '127.0.0.1', nowhere.port);
  await expect(locks.tryAcquire('held', '1s')).rejects.toMatchObject({
    ...UNAVAILABLE,
    message: expect.stringContaining('READONLY'),
  });
  await redis.call('REPLICAOF', 'NO', 'ONE');
  await granted(locks);
});

test('a grant that no replica acknowledges is undone', async () => {
  const primary = later(await RedisServer.start());
  const replica = later(await RedisServer.start({ config: [`replicaof 127.0.0.1 ${primary.port}`] }));
  await until(async () => (await primary.call('INFO')).includes('state=online'));
  const [a, b] = await Promise.all([boot({ url: primary.url }), boot({ url: primary.url })]);
  await granted(a.locks, 'warm-up');
  await replica.signal('SIGSTOP');
  await expect(a.locks.tryAcquire('key', '1h')).rejects.toThrow('no replica acknowledged');
  await replica.signal('SIGCONT');
  await granted(b.locks);
});

test('an app boots with Redis down, recovers, and tokens grow across an empty restart', async () => {
  const redis = later(await RedisServer.start());
  await redis.kill();
  const { locks, said } = await boot({ url: redis.url });
  expect(said('warn')).toEqual([expect.stringContaining('ECONNREFUSED')]);
  await redis.restart();
  const first = await granted(locks);
  await first.release();
  await redis.restart();
  expect((await granted(locks)).fencingToken).toBeGreaterThan(first.fencingToken);
});

test("the app's client stays open", async () => {
  const redis = later(await RedisServer.start());
  const client = new Redis(redis.url);
  later({ close: () => client.disconnect() });
  const { app } = await boot({ redis: client });
  await app.close();
  expect(await client.ping()).toBe('PONG');
});

describe('a quorum', () => {
  test('tells a grant that came too late from no quorum', async () => {
    const group = later(await startRedisNodes(3));
    const links = await Promise.all(group.nodes.map(async ({ port }) => later(await Link.to(port))));
    const { locks } = await boot({ url: links.reduce((url, link) => link.through(url), group.url) });
    for (const link of links) link.delay = 40;
    await expect(locks.tryAcquire('key', 100)).rejects.toMatchObject({ reason: 'too-late' });
    for (const link of links.slice(1)) link.cut();
    await expect(locks.tryAcquire('key', '1s')).rejects.toMatchObject({ reason: 'no-quorum' });
  });

  test('tokens grow although each majority is different and one counter is far ahead', async () => {
    const { url, nodes } = later(await startRedisNodes(3));
    const { locks } = await boot({ url });
    await nodes[0].call('HSET', LEASES, '.token', String((Date.now() + 3_600_000) * 1000));
    await nodes[2].signal('SIGSTOP');
    const first = await locks.acquire('key', '5s');
    await first.release();
    await nodes[0].kill();
    await nodes[2].signal('SIGCONT');
    expect((await granted(locks)).fencingToken).toBeGreaterThan(first.fencingToken);
  });

  test('a stale key on the nearest node blocks nothing, and a lease spreads to the slowest', async () => {
    const { url, nodes } = later(await startRedisNodes(3));
    const slow = later(await Link.to(nodes[2].port));
    const { locks } = await boot({ url: slow.through(url) });
    slow.delay = 2;
    await nodes[0].call('HSET', LEASES, 'lock:stale', '9999999999999 gone');
    await granted(locks, 'stale');

    const lock = await locks.acquire('key', 1500);
    await until(() => nodes[2].call('HDEL', LEASES, 'lock:key'));
    await until(() => nodes[2].call('HEXISTS', LEASES, 'lock:key'));
    await nodes[0].kill();
    await sleep(1600);
    expect(await lock.release()).toBe(true);
  });

  test('a write that reached one node and is finished by a reader takes the history before it along, once', async () => {
    const { nodes } = later(await startRedisNodes(3));
    const acceptors = await Promise.all(nodes.map((node) => direct(RedisAcceptor, node)));
    const where = (reaches) => {
      const ask = (node, call, batch) =>
        reaches(node, batch[0]) ? acceptors[node][call](batch) : Promise.reject(new Error('unreachable'));
      const reached = acceptors.map((_, node) => ({
        vote: (batch) => ask(node, 'vote', batch),
        logs: (batch) => ask(node, 'logs', batch),
      }));
      return new QuorumStore(reached, systemClock, 2000);
    };
    const write = (store, expected, next) =>
      store.swap([{ key: 'job', expected, next, log: [`wrote ${next}`], keep: 9 }], true);

    await write(
      where(() => true),
      null,
      'one',
    );
    const [unfinished] = await write(
      where((node, { value }) => node === 0 || !value),
      'one',
      'two',
    );
    expect(unfinished).toMatchObject({ reason: 'no-quorum' });
    expect(await where((node) => node !== 2).read(['job'])).toMatchObject([{ body: 'two' }]);

    const everything = [{ key: 'job', limit: 9 }];
    expect(await where((node) => node !== 0).logs(everything)).toEqual([['wrote two', 'wrote one']]);
    for (const acceptor of acceptors) expect(await acceptor.logs(everything)).toEqual([['wrote one']]);
  });

  test('one server under two addresses fails the boot', async () => {
    const { url, nodes } = later(await startRedisNodes(2));
    const alias = later(await Link.to(nodes[0].port));
    await expect(boot({ url: `${url},${alias.through(nodes[0].url)}` })).rejects.toThrow('same Redis server');
  });
});

test('keys spread over the nodes of a Cluster, and a waiter listens for its turn', async () => {
  const { url, nodes } = later(await startCluster({}, 0));
  const { locks } = await boot({ url, instanceId: 'api-1' });
  await Promise.all(Array.from({ length: 300 }, (_, index) => locks.acquire(`{same}:${index}`, '5s')));
  for (const node of nodes) {
    const shards = await Promise.all(
      (await node.call('KEYS', '*leases')).map((hash) => leaseNames(node, hash)),
    );
    expect(shards.flat().length).toBeGreaterThan(50);
  }

  const subscribers = async () =>
    (await Promise.all(nodes.map((node) => node.call('PUBSUB', 'CHANNELS')))).flat();
  await expect(locks.acquire('{same}:0', '5s', { wait: 50 })).rejects.toThrow('still held');
  await until(async () => (await subscribers()).includes('lock:wake:api-1'));
  for (const node of nodes) await node.call('CLIENT', 'KILL', 'TYPE', 'pubsub');
  await until(async () => (await subscribers()).includes('lock:wake:api-1'));
});
