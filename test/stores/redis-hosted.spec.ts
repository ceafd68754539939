// Redis as hosted services and proxies present it.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { Redis } from 'ioredis';
import { once } from 'node:events';
import { connect } from 'node:net';
import { join } from 'node:path';
import { createServer } from 'node:tls';
import {
  createCertificate,
  freePort,
  RedisServer,
  scratchFolder,
  startCluster,
} from '../../libs/dev-servers/src/index.js';
import { HEARTBEAT } from '../../libs/lock/src/stores/redis/scripts/heartbeat.js';
import { defineScript } from '../../libs/lock/src/stores/redis/scripts/script.js';
import { boot, granted, later, replicatedPair, ticksOf } from '../support/fixtures.js';
import { redisFront } from '../support/redis-front.js';
import { sleep, until } from '../support/until.js';

let redis;
let socket;
let count = 0;
const folder = scratchFolder();
beforeAll(async () => {
  socket = join(folder.path, 'redis.sock');
  redis = await RedisServer.start({
    env: {},
    config: [`unixsocket ${socket}`, 'rename-command HRANDFIELD ""'],
  });
});
afterAll(() => redis.stop().then(() => folder.remove()));

/** The short time-out shortens the grace period of a server that has just started. */
const bootOn = (url, options = {}) => boot({ url, prefix: `app${++count}`, storeTimeout: 1000, ...options });

async function expectToWork({ locks, jobs }) {
  const ticks = await ticksOf(jobs);
  const lock = await locks.acquire('key', '5s');
  await lock.extend('6s');
  expect(await locks.tryAcquire('key', '5s')).toBeNull();
  expect(await locks.list()).toEqual([
    { key: 'key', holder: expect.any(String), since: expect.any(Date), expiresIn: expect.any(Number) },
  ]);
  const next = locks.acquire('key', '5s');
  expect(await lock.release()).toBe(true);
  expect((await next).fencingToken).toBeGreaterThan(lock.fencingToken);
  await until(() => ticks.length > 1);
  expect(await jobs.history('job')).toContainEqual(expect.objectContaining({ outcome: 'succeeded' }));
  expect(locks.status().state).toBe('up');
}

test('the boot names the store, where it came from and the prefix', async () => {
  Object.assign(process.env, { REDIS_URL: redis.url });
  later({ close: () => delete process.env.REDIS_URL });
  const { said } = await boot({});
  expect(said('log')).toContain(
    `Using redis 127.0.0.1:${redis.port}, from REDIS_URL, with the prefix "lock"`,
  );
  expect(said('warn')).toEqual([]);
});

test('a Unix socket works', async () => expectToWork(await bootOn(`redis+unix://${socket}?db=2`)));

test('without HRANDFIELD dead leases are swept', async () => {
  const { locks } = await bootOn(redis.url, { prefix: 'swept' });
  await Promise.all(
    Array.from({ length: 1000 }, (_, index) => locks.acquire(`${index}`, '1s', { renew: false })),
  );
  await until(
    async () => (await redis.call('HKEYS', 'swept:{0}:leases')).every((name) => name.startsWith('.')),
    10_000,
  );
});

test("a server that sends a script's numbers as doubles works", async () => {
  const script = (source) => `
    local function asText(value)
      if type(value) == 'number' then return string.format('%.17g', value) end
      if type(value) == 'table' then for i, item in ipairs(value) do value[i] = asText(item) end end
      return value
    end
    return asText((function() ${source} end)())`;
  await expectToWork(await bootOn(later(await redisFront(redis.port, { script })).url));
});

test('a server whose scripts may not call TIME fails the boot, and says so', async () => {
  const script = (source) => source.replaceAll("'TIME'", "'ABSENT'");
  await expect(bootOn(later(await redisFront(redis.port, { script })).url)).rejects.toThrow(
    'may not call TIME',
  );
});

test('a proxy that closes the connection on all but scripts works, and the boot says that replicas go unused', async () => {
  const { primary } = await replicatedPair();
  const command = (words) => (words[0].startsWith('eval') ? words : undefined);
  const app = await bootOn(later(await redisFront(primary.port, { command })).url);
  await expectToWork(app);
  expect(app.said('warn')).toEqual([expect.stringContaining('WAIT is refused')]);
});

test('where only scripts may not call INFO, grants wait for a replica and a failover is noticed', async () => {
  const { primary, replica } = await replicatedPair();
  const script = (source) => source.replaceAll("'INFO'", "'ABSENT'");
  const front = later(await redisFront(primary.port, { script }));
  const { locks, said } = await bootOn(front.url);
  const lock = await locks.acquire('key', '1m');
  expect(front.commands).toContain('wait');
  expect(await locks.diagnose()).toContainEqual(
    expect.objectContaining({ detail: expect.stringContaining('1 replicas') }),
  );
  expect(said('warn')).toEqual([]);

  await replica.call('REPLICAOF', 'NO', 'ONE');
  front.leadsTo = replica.port;
  await primary.kill();
  await until(() => locks.status().state === 'recovering');
  await granted(locks, 'other');
  expect(await lock.release()).toBe(true);
});

test('the boot and the findings say where INFO is denied, eviction is unsafe or SELECT is ignored', async () => {
  const blind = later(
    await redisFront(redis.port, {
      script: (source) => source.replaceAll("'INFO'", "'ABSENT'"),
      command: (words) =>
        words[0] === 'info' ? ['absent'] : words[0] === 'select' ? ['select', '0'] : words,
    }),
  );
  const { said, locks } = await bootOn(`${blind.url}/3`);
  expect(said('warn')).toEqual([
    expect.stringContaining('INFO: denied'),
    expect.stringContaining('ignored SELECT 3'),
  ]);
  expect((await locks.diagnose()).filter(({ level }) => level === 'warn')).toHaveLength(2);

  const evicting = later(
    await RedisServer.start({ config: ['maxmemory 100mb', 'maxmemory-policy allkeys-lru'] }),
  );
  expect((await bootOn(evicting.url)).said('warn')).toEqual([expect.stringContaining('allkeys-lru')]);
});

test('at maxmemory the status says why nothing is granted, and held locks and jobs go on', async () => {
  const full = later(await RedisServer.start());
  const { locks, jobs } = await bootOn(full.url);
  const [lock, ticks] = [await locks.acquire('held', '5s'), await ticksOf(jobs)];
  await full.call('CONFIG', 'SET', 'maxmemory', 1);
  await until(() => locks.status().state === 'down');
  expect(locks.status().error).toContain('maxmemory');
  const before = ticks.length;
  await lock.extend('5s');
  await until(() => ticks.length > before + 2);
  await full.call('CONFIG', 'SET', 'maxmemory', 0);
  await until(() => locks.status().state === 'up');
  expect(await locks.tryAcquire('key', '1s')).not.toBeNull();
});

test('TLS sends the name of the host, and an untrusted certificate names the way out', async () => {
  const certificate = await createCertificate();
  const front = createServer(certificate, (client) => {
    if (client.servername !== 'localhost') return client.destroy();
    const upstream = connect(redis.port, '127.0.0.1');
    for (const end of [client, upstream]) end.on('error', () => {});
    client.pipe(upstream).pipe(client);
  });
  const port = await freePort();
  await once(front.listen(port, '127.0.0.1'), 'listening');
  later({ close: () => void front.close(() => certificate.remove()) });
  const url = `rediss://localhost:${port}?family=4`;
  await expect(bootOn(url)).rejects.toThrow('rejectUnauthorized=false');
  await expectToWork(await bootOn(`${url}&rejectUnauthorized=false`));
});

test('a URL of the wrong kind fails the boot with the right one', async () => {
  const { nodes } = later(await startCluster({}, 0));
  await expect(bootOn(nodes[0].url)).rejects.toThrow('start the URL with redis+cluster://');
  await expect(bootOn(redis.url.replace('redis:', 'redis+cluster:'))).rejects.toThrow(
    'start the URL with redis://',
  );
});

test("the password of the app's own client is followed when it rotates", async () => {
  await redis.call('ACL', 'SETUSER', 'app', 'on', '>first', '~*', '&*', '+@all');
  const client = new Redis({
    port: redis.port,
    host: '127.0.0.1',
    username: 'app',
    password: 'first',
    lazyConnect: true,
  });
  const { locks } = await bootOn(undefined, { redis: client });
  await redis.call('ACL', 'SETUSER', 'app', 'resetpass', '>second');
  client.options.password = 'second';
  await redis.call('CLIENT', 'KILL', 'USER', 'app');
  expect(await granted(locks, 'key', '1s', 5000)).toMatchObject({ guarded: true });
});

test('on Cluster too, INFO is asked for directly where scripts may not', async () => {
  const { url } = later(await startCluster({}, 0));
  const { sha, source } = HEARTBEAT;
  later({ close: () => Object.assign(HEARTBEAT, { sha, source }) });
  Object.assign(HEARTBEAT, defineScript([], source.replaceAll("'INFO'", "'ABSENT'")));
  const { locks, said } = await bootOn(url);
  expect(said('warn')).toEqual([]);
  expect(await locks.diagnose()).toContainEqual(expect.objectContaining({ detail: 'no replicas' }));
});

test('a server that closes idle connections is no outage, and one that denies lists is named', async () => {
  await redis.call('ACL', 'SETUSER', 'listless', 'on', '>secret', '~*', '&*', '+@all', '-@list');
  const { locks, said } = await bootOn(redis.url.replace('//', '//listless:secret@'));
  await sleep(1100);
  await redis.call('CLIENT', 'KILL', 'USER', 'listless', 'TYPE', 'normal');
  await sleep(20);
  expect(await locks.tryAcquire('key', '1s')).not.toBeNull();
  expect(said('warn')).toEqual([expect.stringContaining('jobs have no history')]);
});
