import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Cluster, Redis } from 'ioredis';
import { randomUUID } from 'node:crypto';
import { PLAIN, unused } from './plain-locks.js';

export const OURS = 'exclusive-cron';
export const BARE = 'two bare scripts';
export const ROUND_TRIPS = 'two round trips';
const TTL = 10_000;

/** With `--against`, another build of this library is the only rival. Workers inherit its URL in this variable. */
export const BASELINE = 'baseline';
export const rivals = (peers) => (process.env.BENCH_BASELINE ? [BASELINE] : peers);

export async function ourApp(name, url, prefix = 'bench', providers = []) {
  const library = await import(name === BASELINE ? process.env.BENCH_BASELINE : 'nestjs-exclusive-cron');
  const { DistributedLockService, ExclusiveJobsService, LockModule, WithLock } = library;
  class Orders {
    @WithLock((key: string) => key, TTL)
    async update(_key: string) {}
  }
  @Module({ imports: [LockModule.forRoot({ url, prefix })], providers: [Orders, ...providers] })
  class AppModule {}
  const app = await NestFactory.createApplicationContext(AppModule, { logger: false });
  return {
    app,
    locks: app.get(DistributedLockService),
    jobs: app.get(ExclusiveJobsService),
    orders: app.get(Orders),
  };
}

export function clients(url, enableAutoPipelining = false) {
  const [, mode, hosts] = /^redis\+(\w+):\/\/([^/]+)/.exec(url) ?? [];
  const nodes = hosts?.split(',').map((host) => ({ host: '127.0.0.1', port: Number(host.split(':')[1]) }));
  if (mode === 'cluster') return [new Cluster(nodes, { enableAutoPipelining })];
  if (mode === 'sentinel') return [new Redis({ sentinels: nodes, name: 'locks', enableAutoPipelining })];
  return url.split(',').map((node) => new Redis(node, { enableAutoPipelining }));
}

const nothing = async () => {};
const five = (key) => [1, 2, 3, 4, 5].map((part) => `${key}:${part}`);

const redlockOf = (Redlock) => (redis, retry) => {
  const redlock = new Redlock(redis, { retryCount: -1, retryDelay: retry, retryJitter: retry / 2 });
  const take = (keys) => redlock.acquire(keys, TTL).then((lock) => () => lock.release());
  return {
    lock: (key) => take([key]),
    keys: (key) => take(five(key)),
    withLock: (key) => redlock.using([key], TTL, nothing),
  };
};

/** Each gives `lock(key)`, which waits and returns a release function, and whatever else it has. */
const PEERS = {
  redlock: async (...args) => redlockOf((await import('redlock')).default)(...args),
  '@sesamecare-oss/redlock': async (...args) =>
    redlockOf((await import('@sesamecare-oss/redlock')).Redlock)(...args),
  async 'redis-semaphore'(redis, retryInterval) {
    const { Mutex, RedlockMutex, Semaphore } = await import('redis-semaphore');
    const options = { lockTimeout: TTL, acquireTimeout: 60_000, retryInterval };
    const take = (lock) => lock.acquire().then(() => () => lock.release());
    const lock = (key) =>
      take(redis.length > 1 ? new RedlockMutex(redis, key, options) : new Mutex(redis[0], key, options));
    return {
      lock,
      withLock: (key) => lock(key).then((release) => nothing().finally(release)),
      semaphore: (key) => take(new Semaphore(redis[0], key, 5, options)),
    };
  },
  async 'redlock-universal'(redis, retryDelay) {
    const { createLock, createRedlock, IoredisAdapter, LockManager } = await import('redlock-universal');
    const adapters = redis.map((client) => new IoredisAdapter(client));
    const options = { ttl: TTL, retryAttempts: 10_000, retryDelay };
    const lockOf = (key) =>
      redis.length > 1
        ? createRedlock({ ...options, key, adapters })
        : createLock({ ...options, key, adapter: adapters[0], performance: 'lean' });
    const manager = new LockManager({ nodes: adapters, defaultTTL: TTL });
    return {
      async lock(key) {
        const lock = lockOf(key);
        const handle = await lock.acquire();
        return () => lock.release(handle);
      },
      async keys(key) {
        const handles = await manager.acquireBatch(five(key));
        return () => manager.releaseBatch(handles);
      },
      withLock: (key) => lockOf(key).using(nothing),
    };
  },
  async verrou(redis, delay) {
    const [{ LockFactory }, { RedisStore }] = await Promise.all([
      import('@verrou/core'),
      import('@verrou/core/drivers/redis'),
    ]);
    const factory = new LockFactory(new RedisStore({ connection: redis[0] }), { retry: { delay } });
    return {
      async lock(key) {
        const lock = factory.createLock(key, TTL);
        await lock.acquire();
        return () => lock.release();
      },
      withLock: (key) => factory.createLock(key, TTL).run(nothing),
    };
  },
};

/** The least that gives a fencing token and notices a store that forgot: no renewal, queue, time-out or checks. */
function bareScripts([redis]) {
  redis.defineCommand('take', {
    numberOfKeys: 2,
    lua: `local time, state = redis.call('TIME'), redis.call('HMGET', KEYS[1], 'epoch', 'token')
      if state[1] or not redis.call('SET', KEYS[2], ARGV[1], 'PX', ${TTL}, 'NX') then return false end
      local token = math.max((state[2] or 0) + 1, time[1] * 1000000 + time[2])
      redis.call('HSET', KEYS[1], 'token', token)
      return token`,
  });
  redis.defineCommand('free', {
    numberOfKeys: 1,
    lua: `if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end`,
  });
  return {
    async lock(key) {
      const owner = randomUUID();
      if (!(await redis.take('state', key, owner))) throw new Error('held');
      return () => redis.free(key, owner);
    },
  };
}

/** No lock at all: the callers of one moment share a PING to acquire, and another to release. */
function sharedPings([redis]) {
  let next;
  const ping = () =>
    (next ??= new Promise(setImmediate).then(() => {
      next = undefined;
      return redis.ping();
    }));
  return { lock: () => ping().then(() => ping) };
}

/** `name` is a library, with `+pipelining` for ioredis's auto-pipelining. `retry` is how often a peer polls a held lock. */
export async function openContender(name, url, retry = 10) {
  if (name === OURS || name === BASELINE) {
    const { locks, orders } = await ourApp(name, url);
    const take = (key, options) => locks.acquire(key, TTL, options).then((lock) => () => lock.release());
    return {
      lock: take,
      same: () => take('same'),
      fresh: (key) => take(unused(key)),
      keys: (key) => take(five(key)),
      semaphore: (key) => take(key, { limit: 5 }),
      withLock: (key) => locks.withLock(key, TTL, nothing),
      decorator: (key) => orders.update(key),
      countHeld: async () => (await locks.list()).length,
    };
  }
  if (name === ROUND_TRIPS) return sharedPings(clients(url));
  if (name === BARE) return bareScripts(clients(url));
  if (PLAIN[name]) return PLAIN[name](url);
  const [library, pipelining] = name.split('+');
  const redis = clients(url, Boolean(pipelining));
  const peer = await PEERS[library](redis, retry);
  return { ...peer, decorator: peer.withLock, countHeld: async () => (await redis[0].keys('*')).length };
}

export const variants = (libraries = Object.keys(PEERS)) =>
  libraries.flatMap((library) => [library, `${library}+pipelining`]);
