import { CronJob } from 'cron';
import { JobHandler } from 'nestjs-exclusive-cron';
import { sql } from '../../libs/dev-servers/src/index.js';
import { BASELINE, clients, OURS, ourApp } from './contenders.js';

const keys = (count) => Array.from({ length: count }, (_, index) => `tenant-${index}`);

async function ours({ name, url, count, cron }, started) {
  const { jobs } = await ourApp(name, url);
  await Promise.all(
    keys(count).map((key) =>
      jobs.register({ key, ttl: '30s', cron, handler: (run) => started(key, Number(run.scheduledAt)) }),
    ),
  );
}

/** An instance with the handler `digest`. */
export function handlerApp(url, body, prefix?) {
  class Digests {
    @JobHandler('digest', '30s')
    send(run) {
      body(run);
    }
  }
  return ourApp(OURS, url, prefix, [Digests]);
}

/** These queues' own schedules go by the minute and add work at each tick. Here the jobs of every tick are stored beforehand. */
const jobsAhead = ({ count, period, from, ticks }) =>
  Array.from({ length: ticks }, (_, index) =>
    keys(count).map((key) => ({ key, tick: from + index * period })),
  );

const graphileWorker = (name, tuning) => async (job, started) => {
  const { run, Logger } = await import(name);
  await run({
    connectionString: job.url,
    logger: new Logger(() => () => {}),
    noHandleSignals: true,
    taskList: { digest: async ({ key, tick }) => void started(key, tick) },
    ...tuning,
  });
  return async (times) => {
    const specs = jobsAhead({ ...job, ...times })
      .flat()
      .map((payload) => ({ identifier: 'digest', payload, run_at: new Date(payload.tick) }));
    const add =
      'SELECT count(*) FROM graphile_worker.add_jobs(ARRAY(SELECT json_populate_recordset(null::graphile_worker.job_spec, $1)))';
    await sql(job.url, add, [JSON.stringify(specs)]);
    await sql(job.url, 'ANALYZE');
  };
};

export const STORED = 'stored schedules';
export const PEER_SCHEDULERS = ['@Cron + SET NX', 'BullMQ'];

/**
 * Each schedules `count` jobs on this instance, and calls `started(key, tick)` from their bodies. One that gives a
 * function has that called on the first instance, with the ticks that will be measured.
 */
export const schedulers = {
  [OURS]: ours,
  [BASELINE]: ours,

  async [STORED]({ url, count, cron }, started) {
    const { jobs } = await handlerApp(url, (run) => started(run.key, Number(run.scheduledAt)));
    return () => Promise.all(keys(count).map((key) => jobs.schedule({ key, handler: 'digest', cron })));
  },

  'graphile-worker 0.16': graphileWorker('graphile-worker-0.16', {
    concurrency: 10,
    maxPoolSize: 11,
    pollInterval: 50,
  }),

  'graphile-worker 0.18': graphileWorker('graphile-worker', {
    concurrency: 24,
    maxPoolSize: 25,
    pollInterval: 50,
    preset: { worker: { localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 } },
  }),

  async 'pg-boss 12'(job, started) {
    const { PgBoss } = await import('pg-boss');
    const boss = await new PgBoss(job.url).on('error', console.error).start();
    await boss.createQueue('digest');
    const tuning = {
      batchSize: 1000,
      pollingIntervalSeconds: 0.5,
      burstWhenBatchFull: true,
      localConcurrency: 2,
    };
    await boss.work('digest', tuning, async (batch) =>
      batch.forEach(({ data }) => started(data.key, data.tick)),
    );
    return async (times) => {
      for (const jobs of jobsAhead({ ...job, ...times })) {
        await boss.insert(
          'digest',
          jobs.map((data) => ({ data, startAfter: new Date(data.tick) })),
        );
      }
      await sql(job.url, 'ANALYZE');
    };
  },

  /** The least that a lock can do: one SET NX for each tick, on the CronJob that @Cron makes. */
  async '@Cron + SET NX'({ url, count, cron, period, offset }, started) {
    const [redis] = clients(url, count > 1);
    for (const key of keys(count)) {
      const onTick = async () => {
        const tick = Math.floor((Date.now() + 50 - offset) / period) * period + offset;
        if (await redis.set(`${key}:${tick}`, 'x', 'PX', 30_000, 'NX')) started(key, tick);
      };
      CronJob.from({ cronTime: cron, onTick, start: true });
    }
  },

  async BullMQ({ url, count, cron, first }, started) {
    const { Queue, Worker } = await import('bullmq');
    const connection = { host: '127.0.0.1', port: Number(new URL(url).port) };
    const worker = new Worker('jobs', async (job) => started(job.name, job.opts.prevMillis), {
      connection,
      concurrency: 100,
      removeOnComplete: { count: 0 },
    });
    await worker.waitUntilReady();
    const queue = new Queue('jobs', { connection });
    if (first) {
      await Promise.all(
        keys(count).map((key) => queue.upsertJobScheduler(key, { pattern: cron }, { name: key })),
      );
    }
  },
};
