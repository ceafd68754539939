// One process of a test fleet. It does what INSTANCE describes and appends what happens to a shared journal.
import { Inject, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Cron, Interval, ScheduleModule } from '@nestjs/schedule';
import { Redis } from 'ioredis';
import { once } from 'node:events';
import { appendFileSync } from 'node:fs';
import { stat } from 'node:fs/promises';
import { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import pg from 'pg';
import '../../libs/dev-servers/src/skew-clock.js';

const spec = JSON.parse(process.env.INSTANCE);
const library = await import(spec.library ?? 'nestjs-exclusive-cron');
const {
  commitOnce,
  DistributedLockService,
  ExclusiveCron,
  ExclusiveJobsService,
  LeaderElectionService,
  LockModule,
} = library;

/** The same clock in every process of the machine. */
const monotonic = () => Number(process.hrtime.bigint() / 1000n) / 1000;
// Written synchronously, so that kill -9 loses nothing.
const note = (type, fields = {}) =>
  appendFileSync(
    spec.journal,
    `${JSON.stringify({ type, by: spec.name, at: monotonic(), wall: Date.now() - Number(process.env.CLOCK_SKEW ?? 0), ...fields })}\n`,
  );

/** Between blocks it waits for a file, whose answer is read before that of any socket: the worst case for a renewal. */
async function blockEventLoop(duration, times) {
  for (let done = 0; done < times; done++) {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, duration);
    await stat(spec.journal);
  }
}

process.on('unhandledRejection', (error) => note('crash', { error: inspect(error) }));
process.on('disconnect', () => process.exit(0));
process.on('message', async ({ block, times = 1, skew }) => {
  if (skew !== undefined) process.env.CLOCK_SKEW = skew;
  if (block) await blockEventLoop(block, times);
});

// Sentinel and Cluster clients find their servers themselves, so links are put in the way here.
const connect = Reflect.get(Socket.prototype, 'connect');
Socket.prototype.connect = function (...args) {
  const options = Array.isArray(args[0]) ? args[0][0] : args[0];
  if (typeof options === 'object') options.port = spec.ports?.[options.port] ?? options.port;
  else args[0] = spec.ports?.[options] ?? options;
  return connect.apply(this, args);
};

/** Works for `duration`, and notes each moment at which it still trusted its lock. */
async function work(key, holding, duration) {
  const end = monotonic() + duration;
  do {
    const at = monotonic();
    holding.assertHeld();
    note('write', { key, token: holding.fencingToken, at });
    await sleep(Math.min(duration, 50));
  } while (monotonic() < end);
  const at = monotonic();
  holding.assertHeld();
  note('write', { key, token: holding.fencingToken, at });
}

const database =
  spec.database &&
  new pg.Pool({ connectionString: spec.database, idle_in_transaction_session_timeout: 500 }).on(
    'error',
    () => {},
  );

async function increment(run, pause) {
  const client = await database.connect();
  client.on('error', () => {});
  try {
    await client.query('BEGIN');
    await commitOnce((text, values) => client.query(text, values), run);
    await client.query('UPDATE counter SET value = value + 1');
    await sleep(pause);
    await client.query('COMMIT');
    note('committed', { key: run.key });
  } finally {
    client.release(true);
  }
}

/** With `quickSteps`, each attempt adds that many that take no time. Version 0.1.0 has no checkpoints. */
async function takeSteps({ key, steps, quickSteps = 0, duration }, run) {
  for (let step = (run.resumeFrom ?? 0) + 1; step <= steps; step++) {
    await work(key, run, step <= run.attempt * quickSteps ? 0 : duration);
    note('step', { key, tick: Number(run.scheduledAt), attempt: run.attempt, step });
    run.progress?.(step, steps);
    await run.checkpoint?.(step);
  }
}

async function body(job, run) {
  const { key, duration = 5 } = job;
  note('start', { key, tick: Number(run.scheduledAt), attempt: run.attempt, token: run.fencingToken });
  // No assertHeld here: commitOnce alone has to stop a holder that was frozen.
  if (database) {
    await sleep(duration / 3)
      .then(() => increment(run, duration / 3))
      .then(() => sleep(duration / 3));
  } else if (job.steps) await takeSteps(job, run);
  else await work(key, run, duration);
  note('end', { key, tick: Number(run.scheduledAt) });
}

/** What most apps write by hand. The fault checker has to catch it. */
function lockByHand(job) {
  const redis = new Redis(spec.options.url).on('error', () => {});
  return async () => {
    const scheduledAt = Math.round(Date.now() / 1000) * 1000;
    if (!(await redis.set(job.key, spec.name, 'PX', job.ttl, 'NX'))) return;
    await body(job, { scheduledAt, attempt: 1, fencingToken: monotonic(), assertHeld() {} });
    await redis.del(job.key);
  };
}

/** Version 0.1.0 has no stored schedules. */
const ownJobs = (spec.jobs ?? []).filter(({ stored }) => !stored || library.JobHandler);

class Jobs {}
for (const job of ownJobs) {
  const descriptor = {
    value: spec.byHand ? lockByHand(job) : (run) => body(job, run),
    configurable: true,
    writable: true,
  };
  const decorators = job.stored
    ? [library.JobHandler(job.key, job.ttl, job.options)]
    : [
        job.cron ? Cron(job.cron) : Interval(job.every),
        ...(spec.byHand ? [] : [ExclusiveCron(job.key, job.ttl, job.options)]),
      ];
  Object.defineProperty(
    Jobs.prototype,
    job.key,
    Reflect.decorate(decorators, Jobs.prototype, job.key, descriptor),
  );
}

@Module({
  providers: [{ provide: 'database', useValue: { onModuleDestroy: () => note('database-closed') } }],
})
class DatabaseModule {}

@Module({
  imports: [
    ScheduleModule.forRoot(),
    LockModule.forRoot({ ...spec.options, instanceId: spec.name }),
    DatabaseModule,
  ],
  providers: [Jobs],
})
class AppModule {
  constructor(@Inject(ExclusiveJobsService) jobs) {
    jobs.events.subscribe(
      ({ status, key, scheduledAt, until, reason, attempt }) =>
        status !== 'started' &&
        note(status, { key, tick: Number(scheduledAt), until: until && Number(until), reason, attempt }),
    );
  }
}

const app = await NestFactory.createApplicationContext(AppModule, { logger: false });
app.enableShutdownHooks();
const locks = app.get(DistributedLockService);

for (const { key, ttl, duration } of spec.locks ?? []) {
  void (async () => {
    for (;;) await locks.withLock(key, ttl, (lock) => work(key, lock, duration)).catch(() => sleep(50));
  })();
}
if (spec.steady) {
  void (async () => {
    for (;;) {
      const lock = await locks.acquire(`steady-${process.pid}`, spec.steady).catch(() => sleep(100));
      if (!lock) continue;
      note('steady');
      await once(lock.signal, 'abort');
      if (lock.signal.reason.reason === 'shutdown') return;
      note('steady-lost', { reason: lock.signal.reason.reason });
    }
  })();
  setInterval(() => note('status', { state: locks.status().state }), 250).unref();
}
if (spec.leader) {
  app.get(LeaderElectionService).elect('leader', spec.leader, {
    onLeadershipAcquired: () => note('leading'),
    onLeadershipLost: () => note('led'),
  });
}
note('ready');

if (spec.closeWhileBusy) {
  const held = await locks.acquire('busy', '1m');
  const waiter = locks.acquire('busy', '1m', { wait: '1h' }).catch((error) => error.reason);
  await sleep(300);
  await app.close();
  note('closed', { waiter: await waiter, holder: held.signal.reason.reason });
  process.channel.unref();
}
