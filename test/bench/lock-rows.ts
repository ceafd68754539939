import {
  MongoServer,
  MysqlServer,
  PostgresServer,
  RedisServer,
  startCluster,
  startRedisNodes,
  startSentinel,
} from '../../libs/dev-servers/src/index.js';
import { BARE, BASELINE, OURS, rivals, ROUND_TRIPS, variants } from './contenders.js';
import { interleave, percentile } from './measure.js';
import { startContender, startWorker, stopAll } from './workers.js';

const REDLOCKS = ['redlock', '@sesamecare-oss/redlock', 'redlock-universal'];
/** The one that is left out never gets a lock there, and retries for ever. */
const ON_CLUSTER = variants().filter((name) => name !== '@sesamecare-oss/redlock+pipelining');
const CAN = {
  semaphore: (name) => name.startsWith('redis-semaphore'),
  keys: (name) => name.includes('redlock'),
};

async function cycles(report, { rounds }, store, peers, rows) {
  const names = [OURS, ...rivals(peers)];
  const workers = {};
  for (const name of names) [workers[name]] = await startContender(name, store.url);
  for (const [title, work, callers, goal] of rows) {
    const able = names.filter((name) => name === OURS || name === BASELINE || (CAN[work]?.(name) ?? true));
    const measure = (duration) => (name) => workers[name].ask('throughput', { work, callers, duration });
    // The warm-up also picks each library's better configuration.
    const trial = await interleave(able, 2, measure(250));
    const library = (name) => name.split('+')[0];
    const best = able.filter(
      (name) => !able.some((other) => library(other) === library(name) && trial[other][1] > trial[name][1]),
    );
    report({ title, unit: 'cycles/s', goal }, await interleave(best, rounds, measure(500)));
  }
  await stopAll(Object.values(workers));
  await store.stop();
}

async function delayedRedis() {
  const [redis, link] = await Promise.all([RedisServer.start(), startWorker()]);
  return {
    url: `redis://127.0.0.1:${await link.ask('delay', { port: redis.port })}`,
    stop: () => Promise.all([link.stop(), redis.stop()]),
  };
}

const onDriver = (name, start, peer) => async (report, options) =>
  cycles(
    report,
    options,
    await start(),
    [peer],
    [
      [`${name}, 256 callers`, 'fresh', 256, 2],
      [`${name}, 1 caller`, 'fresh', 1, 0.9],
      [`${name}, 1 caller, the same key`, 'same', 1, 0.9],
    ],
  );

export const lockRows = {
  redis: async (report, options) =>
    cycles(report, options, await startRedisNodes(1), variants(), [
      ['Redis, 256 callers', 'lock', 256, 6],
      ['Redis, 16 callers', 'lock', 16, 1.5],
      ['Redis, 1 caller', 'lock', 1, 0.95],
      ['Semaphore of 5, 256 callers', 'semaphore', 256],
      ['Five keys, 256 callers', 'keys', 256, 3],
      ['withLock, 256 callers', 'withLock', 256],
      ['@WithLock, 256 callers', 'decorator', 256],
      ['withLock, 1 caller', 'withLock', 1],
    ]),

  floor: async (report, options) =>
    cycles(
      report,
      options,
      await startRedisNodes(1),
      [BARE],
      [['Redis, 1 caller, against the floor', 'lock', 1]],
    ),

  quorum: async (report, options) =>
    cycles(report, options, await startRedisNodes(3), variants([...REDLOCKS, 'redis-semaphore']), [
      ['Quorum of three, 256 callers', 'lock', 256, 7],
    ]),
  postgres: async (report, options) =>
    cycles(
      report,
      options,
      await PostgresServer.start(),
      ['upsert and delete'],
      [
        ['PostgreSQL, 256 callers', 'lock', 256, 8],
        ['PostgreSQL, 1 caller', 'lock', 1, 1.2],
      ],
    ),
  mysql: onDriver('MySQL', () => MysqlServer.start(), 'INSERT and DELETE'),
  mariadb: onDriver('MariaDB', () => MysqlServer.start({ program: 'mariadb' }), 'INSERT and DELETE'),
  mongodb: onDriver('MongoDB', () => MongoServer.start(), 'updateOne and deleteOne'),
  sentinel: async (report, options) =>
    cycles(report, options, await startSentinel(), variants(), [
      ['Sentinel with a replica, 256 callers', 'lock', 256, 2],
    ]),
  cluster: async (report, options) =>
    cycles(report, options, await startCluster({}, 0), ON_CLUSTER, [
      ['Cluster of three, 256 callers', 'lock', 256, 2],
    ]),

  delayed: async (report, options) =>
    cycles(
      report,
      options,
      await delayedRedis(),
      variants(),
      [256, 16, 1].map((callers) => [
        `Redis 1 ms away, ${callers} caller${callers > 1 ? 's' : ''}`,
        'lock',
        callers,
      ]),
    ),
  'delayed-floor': async (report, options) =>
    cycles(
      report,
      options,
      await delayedRedis(),
      [ROUND_TRIPS],
      [['Redis 1 ms away, 256 callers, against the floor', 'lock', 256, 0.85]],
    ),

  async contention(report, { rounds }) {
    const redis = await RedisServer.start();
    const fleets = {};
    for (const name of [OURS, ...rivals(['redlock', 'redis-semaphore', 'verrou'])]) {
      fleets[name] = await startContender(name, redis.url, 4);
    }
    const measure = (duration) => async (name) => {
      const results = await Promise.all(
        fleets[name].map((worker) => worker.ask('contend', { callers: 8, duration })),
      );
      return {
        p99: percentile(
          results.flatMap(({ waits }) => waits),
          0.99,
        ),
        rate: (results.reduce((sum, { inTime }) => sum + inTime, 0) * 1000) / duration,
      };
    };
    // At under a thousand calls a second, each process takes this long to be compiled.
    await interleave(Object.keys(fleets), 1, measure(6000));
    const samples = await interleave(Object.keys(fleets), rounds, measure(1500));
    report(
      { title: 'One key, 4 × 8 callers: p99 wait', unit: 'ms', goal: 7, lower: true, field: 'p99' },
      samples,
    );
    report(
      { title: 'One key, 4 × 8 callers: hand-offs', unit: 'a second', goal: 1.2, field: 'rate' },
      samples,
    );
    await stopAll(Object.values(fleets));
    await redis.stop();
  },

  async held(report, { holdFor }) {
    const count = 100_000;
    const samples = await interleave([OURS, ...rivals(['redis-semaphore+pipelining'])], 3, async (name) => {
      const redis = await RedisServer.start();
      const [worker] = await startContender(name, redis.url);
      const result = await worker.ask('hold', { count, duration: holdFor * 1000 });
      await Promise.all([worker.stop(), redis.stop()]);
      return result;
    });
    report(
      { title: `100,000 locks held for ${holdFor} s: CPU`, unit: 's', goal: 2, lower: true, field: 'cpu' },
      samples,
    );
    report({ title: '100,000 locks: heap for each', unit: 'bytes', lower: true, field: 'bytes' }, samples);
    report({ title: '100,000 locks: lost', unit: 'locks', lower: true, field: 'lost' }, samples);
  },
};
