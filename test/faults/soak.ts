// Lock churn, waiters, jobs and outages in one process. Nothing may grow.
import { NestFactory } from '@nestjs/core';
import { getEventListeners, setMaxListeners } from 'node:events';
import { parseArgs } from 'node:util';
import { DistributedLockService, ExclusiveJobsService, JobHandler, LockModule } from 'nestjs-exclusive-cron';
import { PostgresServer, RedisServer, sql } from '../../libs/dev-servers/src/index.js';
import { percentile } from '../bench/measure.js';
import { Link } from '../support/proxy.js';
import { sleep } from '../support/until.js';

const minutes = Number(parseArgs({ options: { minutes: { type: 'string', default: '30' } } }).values.minutes);
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(130));
const [redis, postgres] = await Promise.all([RedisServer.start(), PostgresServer.start()]);
const shutdown = new AbortController();
setMaxListeners(0, shutdown.signal);
let [operations, outages, serial] = [0, 0, 0];

const repeat = (pause, work) =>
  void (async () => {
    for (;;) {
      await work()
        .then(
          () => operations++,
          () => {},
        )
        .then(() => sleep(pause));
    }
  })();

class Digests {
  @JobHandler('digest', '1s')
  send() {}
}

const links = [];
for (const server of [redis, postgres]) {
  const link = await Link.to(server.port);
  links.push(link);
  const app = await NestFactory.createApplicationContext(
    {
      module: class App {},
      providers: [Digests],
      imports: [LockModule.forRoot({ url: link.through(server.url), storeTimeout: 500, historyLimit: 10 })],
    },
    { logger: false },
  );
  const [locks, jobs] = [app.get(DistributedLockService), app.get(ExclusiveJobsService)];
  const { signal } = shutdown;
  repeat(200, () =>
    Promise.all(
      Array.from({ length: 20 }, () =>
        locks.withLock(`unique-${serial++}`, '2s', () => sleep(5), { signal }),
      ),
    ),
  );
  repeat(200, () => locks.acquire(`forgotten-${serial++}`, 300, { maxHold: 500 }));
  repeat(200, () => locks.withLock(['a', `b-${serial++}`], '1s', () => sleep(20), { limit: 2 }));
  for (let waiter = 0; waiter < 8; waiter++) {
    repeat(100, () => locks.withLock('hot', '1s', () => sleep(50), { wait: 300, signal }));
  }
  for (const onStoreDown of ['wait', 'skip', 'run']) {
    await jobs.register({ key: onStoreDown, ttl: '1s', every: 500, onStoreDown, handler: () => sleep(50) });
  }
  repeat(500, async () => {
    await jobs.register({ key: 'tenant', ttl: '1s', every: 200 + (serial % 3), handler() {} });
    await sleep(500);
    jobs.unregister('tenant');
  });
  repeat(500, async () => {
    await jobs.schedule({ key: 'stored', handler: 'digest', every: 200, data: serial++ });
    await sleep(500);
    await jobs.unschedule('stored');
  });
}

async function sample() {
  globalThis.gc();
  const resources = process.getActiveResourcesInfo();
  const count = (kind) => resources.filter((resource) => resource === kind).length;
  // The change feed's log is left out: it takes many minutes to reach its limit.
  const [{ rows }] = await sql(
    postgres.url,
    `SELECT (${['locks', 'locks_waiters', 'locks_records', 'locks_history'].map((table) => `(SELECT count(*) FROM ${table} WHERE resource <> 'lock/notices')`).join(' + ')})::int AS rows`,
  );
  const size =
    "local n = 0 for _, key in ipairs(redis.call('KEYS', '*')) do n = n + redis.call('MEMORY', 'USAGE', key) end return n";
  return {
    'heap KB': Math.round(process.memoryUsage().heapUsed / 1024),
    timers: count('Timeout'),
    sockets: count('TCPSocketWrap'),
    listeners:
      getEventListeners(shutdown.signal, 'abort').length +
      process.eventNames().reduce((sum, name) => sum + process.listenerCount(name), 0),
    'Redis bytes': await redis.call('EVAL', size, 0),
    'PostgreSQL rows': rows,
  };
}

const harms = [
  (link) => link.cut(),
  (link) => link.hold('up', 'down'),
  (link) => (link.dropReplies = true),
  () => redis.call('FLUSHALL'),
];
const samples = [];
for (const end = Date.now() + minutes * 60_000; Date.now() < end; outages++) {
  for (const link of links) await harms[outages % harms.length](link);
  await sleep(2000);
  for (const link of links) link.heal();
  await sleep(8000);
  samples.push(await sample());
}

// The first quarter warms up.
const quarter = Math.max(1, Math.floor(samples.length / 4));
const table = Object.fromEntries(
  Object.keys(samples[0]).map((name) => {
    const [early, late] = [samples.slice(quarter, 2 * quarter), samples.slice(-quarter)].map((part) =>
      percentile(
        part.map((one) => one[name]),
        0.5,
      ),
    );
    return [name, { early, late, flat: late <= early * (name === 'heap KB' ? 1.05 : 1.25) + 8 }];
  }),
);
console.log(`${minutes} minutes, ${operations} rounds of work, ${outages} outages`);
console.table(table);
process.exit(Object.values(table).every(({ flat }) => flat) ? 0 : 1);
