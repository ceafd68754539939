// Data that goes backwards, on real servers and in real time.
import { describe, expect, test } from '@jest/globals';
import pg from 'pg';
import { PostgresServer, RedisServer, sql, startRedisNodes } from '../../libs/dev-servers/src/index.js';
import { STORES } from '../faults/stores.js';
import { backUpPostgres, backUpRedis } from '../support/backups.js';
import { boot, granted, later, replicatedPair, ticksOf } from '../support/fixtures.js';
import { Link } from '../support/proxy.js';
import { sleep, until } from '../support/until.js';

const HOUR = 3_600_000;
/** The store may say that the lock is held, or that it cannot tell just now. */
const unlessStoreError = (error) => (error.code === 'LOCK_STORE_UNAVAILABLE' ? null : error);
const FAST = { storeTimeout: 1000 };

test.each([
  ['redis', 'restore'],
  ['redis', 'evict'],
  ['quorum', 'restore'],
  ['quorum', 'evict'],
  ['postgres', 'restore'],
  ['postgres', 'crash backend'],
])('on %s, after %s, no tick repeats, a pause and a lock are kept, and tokens grow', async (name, loss) => {
  const store = later(await STORES[name]());
  const [a, b] = [await boot({ url: store.url, ...FAST }), await boot({ url: store.url, ...FAST })];
  const ticks = await ticksOf(a.jobs, { catchUp: { within: '1h', all: true } });
  await ticksOf(a.jobs, { key: 'paused', every: '1d' });
  let lock;
  const beforeLoss = async () => {
    await a.jobs.pause('paused');
    await sleep(1000);
    lock = await a.locks.acquire('held', '1m');
  };
  if (loss !== 'restore') await beforeLoss();
  await store.losses[loss]({ choice: 0, beforeLoss });

  expect(await b.locks.tryAcquire('held', '1m').catch(unlessStoreError)).toBeNull();
  const before = ticks.length;
  await until(() => ticks.length > before + 15);
  expect((await granted(b.locks)).fencingToken).toBeGreaterThan(lock.fencingToken);
  expect(await lock.release()).toBe(true);
  expect(new Set(ticks).size).toBe(ticks.length);
  expect(await b.jobs.list({ keys: ['paused'] })).toMatchObject([{ paused: true }]);
});

test.each([
  ['PostgreSQL', () => PostgresServer.start(), (server) => backUpPostgres(server.url)],
  ['Redis', () => RedisServer.start(), backUpRedis],
])(
  'on %s an idle instance is told of a restore by a new one, in time to put a pause back',
  async (_, start, backUp) => {
    const server = later(await start());
    const idle = await boot({ url: server.url });
    await ticksOf(idle.jobs, { every: undefined, cron: '0 0 29 2 *' });
    const restore = await backUp(server);
    await idle.jobs.pause('job');
    await sleep(3000);
    await restore();
    expect(await (await boot({ url: server.url })).jobs.list()).toMatchObject([{ paused: true }]);
  },
);

test('tables that vanish are left to pg_restore for as long as it works, and then made again', async () => {
  const { url } = later(await PostgresServer.start());
  const { locks } = await boot({ url, ...FAST });
  const lock = await locks.acquire('held', '1m');
  const restore = new pg.Client({ connectionString: url, application_name: 'pg_restore' });
  await restore.connect();
  await until(() => restore.query('DROP SCHEMA public CASCADE; CREATE SCHEMA public').catch(() => false));
  await sleep(6000);
  expect((await restore.query("SELECT FROM pg_tables WHERE schemaname = 'public'")).rowCount).toBe(0);
  expect(locks.status().error).toContain('pg_restore');
  await restore.end();
  await granted(locks);
  expect(await lock.release()).toBe(true);
});

test('one record that goes back is noticed, whatever the epoch says', async () => {
  const server = later(await PostgresServer.start());
  const { jobs, said } = await boot({ url: server.url, ...FAST });
  const ticks = await ticksOf(jobs, { catchUp: { within: '1h', all: true } });
  const ofJob = "WHERE resource = 'lock/job:job'";
  const [{ body }] = await sql(server.url, `SELECT body FROM locks_records ${ofJob}`);
  await until(() => ticks.length > 3);
  await sql(server.url, `UPDATE locks_records SET body = $1 ${ofJob}`, [body]);
  await until(() => ticks.length > 10);
  expect(new Set(ticks).size).toBe(ticks.length);
  expect(said('warn')).toContainEqual(expect.stringContaining('lost data'));
});

describe('a failover to a replica that still has a released lease', () => {
  async function expectHolderToKeepIt(address, url, { lag, promote }) {
    const options = { url: address.through(url), ...FAST };
    const [a, b] = [await boot(options), await boot(options)];
    const earlier = await b.locks.acquire('key', '10m');
    await lag();
    await earlier.release();
    const lock = await a.locks.acquire('key', '1m');
    address.leadsTo = await promote();
    address.reset();
    await until(() => a.locks.status().state === 'recovering');
    await granted(b.locks, 'other');
    expect([await b.locks.tryAcquire('key', '1s'), await lock.release()]).toEqual([null, true]);
  }

  test('on PostgreSQL', async () => {
    const primary = later(await PostgresServer.start());
    const replication = later(await Link.to(primary.port));
    const standby = later(await PostgresServer.start({ standbyOf: replication.port }));
    await expectHolderToKeepIt(later(await Link.to(primary.port)), primary.url, {
      lag: () =>
        until(
          async () =>
            (await sql(standby.url, "SELECT FROM locks WHERE resource LIKE '%key'").catch(() => [])).length,
        ).then(() => replication.cut()),
      promote: () =>
        primary
          .kill()
          .then(() => sql(standby.url, 'SELECT pg_promote()'))
          .then(() => standby.port),
    });
  });

  test('on Redis', async () => {
    const { primary, replica, replication } = await replicatedPair();
    await expectHolderToKeepIt(later(await Link.to(primary.port)), primary.url, {
      lag: async () => replication.cut(),
      promote: () =>
        primary
          .kill()
          .then(() => replica.call('REPLICAOF', 'NO', 'ONE'))
          .then(() => replica.port),
    });
  });
});

test.each(['redis', 'quorum', 'postgres'])(
  'on %s a clock that is an hour fast for a while grants no lease twice, and stopped jobs show',
  async (name) => {
    const { url, clock } = later(await STORES[name]());
    const [a, b] = [await boot({ url, ...FAST }), await boot({ url, ...FAST })];
    const ticks = await ticksOf(a.jobs);
    const lock = await a.locks.acquire('held', '30s');
    clock.step(HOUR);
    expect(await b.locks.tryAcquire('held', '1m').catch(unlessStoreError)).toBeNull();
    await until(() => ticks.at(-1) > Date.now() + HOUR / 2);
    clock.step(-HOUR);
    await until(() => a.locks.status().state === 'recovering');

    const late = await boot({ url, ...FAST });
    await granted(late.locks);
    expect([await late.locks.tryAcquire('held', '1m'), await lock.release()]).toEqual([null, true]);
    expect(await late.jobs.list()).toMatchObject([{ overdue: true, stoppedUntil: expect.any(Date) }]);
    const before = ticks.length;
    await late.jobs.forget('job');
    await until(() => ticks.length > before);
  },
);

describe('the grace period', () => {
  async function holderBehindLink() {
    const redis = later(await RedisServer.start());
    const link = later(await Link.to(redis.port));
    return { redis, link, holder: await boot({ url: link.through(redis.url) }) };
  }

  test('goes on while 20,000 leases arrive from far away', async () => {
    const { redis, link, holder } = await holderBehindLink();
    const other = await boot({ url: redis.url });
    const held = await Promise.all(
      Array.from({ length: 20_000 }, (_, index) => holder.locks.acquire(`${index}`, '5m')),
    );
    link.delay = 70;
    await redis.restart();
    await until(() => other.locks.status().state === 'recovering');
    await granted(other.locks, 'key');
    expect(await other.locks.list()).toHaveLength(20_001);
    for (const lock of held) lock.assertHeld();
  });

  test('outlasts the redial of a silent connection, even if a new instance finds the empty server first', async () => {
    const { redis, link, holder } = await holderBehindLink();
    const lock = await holder.locks.acquire('key', '1m');
    link.silence();
    await redis.restart();
    const newcomer = await boot({ url: redis.url });
    expect([await newcomer.locks.tryAcquire('key', '1m'), await lock.release()]).toEqual([null, true]);
  });

  test('follows a restore into Redis before the next heartbeat', async () => {
    const { redis, holder } = await holderBehindLink();
    const restore = await backUpRedis(redis);
    const lock = await holder.locks.acquire('key', '1m');
    await restore();
    await expect(holder.locks.tryAcquire('key', '1m')).rejects.toMatchObject({ reason: 'recovering' });
    await granted(holder.locks, 'other');
    expect(await lock.release()).toBe(true);
  });
});

describe('a quorum', () => {
  async function farAway() {
    const { url, nodes } = later(await startRedisNodes(3));
    const links = await Promise.all(nodes.map(async ({ port }) => later(await Link.to(port))));
    const setDelay = (delay) => links.forEach((link) => (link.delay = delay));
    return { nodes, links, setDelay, url: links.reduce((through, link) => link.through(through), url) };
  }

  test('that is flushed while it answers slowly keeps a pause and a lock', async () => {
    const { nodes, url, setDelay } = await farAway();
    const { jobs, locks } = await boot({ url });
    await ticksOf(jobs, { every: 1000 });
    await jobs.pause('job');
    const lock = await locks.acquire('key', '1m');
    setDelay(300);
    await Promise.all(nodes.map((node) => node.call('FLUSHALL')));
    await sleep(4500);
    setDelay(0);
    await granted(locks, 'other');
    expect([await jobs.list(), await lock.release()]).toMatchObject([[{ paused: true }], true]);
  });

  test('does not look down to 50 instances that race for a tick', async () => {
    const { url, setDelay } = await farAway();
    const fleet = await Promise.all(Array.from({ length: 50 }, () => boot({ url, storeTimeout: 4000 })));
    const runs = await Promise.all(
      fleet.map(({ jobs }) => ticksOf(jobs, { ttl: '30s', every: 3000, onStoreDown: 'run' })),
    );
    setDelay(10);
    await until(() => runs.flat().length > 2);
    expect(new Set(runs.flat()).size).toBe(runs.flat().length);
    expect(fleet.flatMap(({ events }) => events).filter(({ reason }) => reason === 'store-down')).toEqual([]);
  });

  test('does not bring a released lease back on a node that lacked it', async () => {
    const { nodes, links, url } = await farAway();
    const { locks } = await boot({ url });
    const lock = await locks.acquire('key', '1m');
    await until(() => nodes[2].call('HDEL', 'lock:{0}:leases', 'lock:key'));
    links[2].hold('down');
    await lock.extend('1m');
    await lock.release();
    links[2].heal();
    await sleep(300);
    expect(await nodes[2].call('HGET', 'lock:{0}:leases', 'lock:key')).toBeNull();
  });
});
