import { execFileSync } from 'node:child_process';
import { ExclusiveJobsService } from 'nestjs-exclusive-cron';
import { PostgresServer, RedisServer } from '../../libs/dev-servers/src/index.js';
import { sleep, until } from '../support/until.js';
import { OURS, ourApp } from './contenders.js';
import { interleave, percentile } from './measure.js';
import { schedulers } from './schedulers.js';
import { startWorker, stopAll } from './workers.js';

/** Start delays of `count` jobs on three instances, for `ticks` ticks after one that warms up. */
async function delays(name, count, seconds, ticks) {
  const [redis, ...workers] = await Promise.all([
    RedisServer.start(),
    startWorker(),
    startWorker(),
    startWorker(),
  ]);
  const period = seconds * 1000;
  const job = { name, url: redis.url, count, cron: `*/${seconds} * * * * *`, period, offset: 0 };
  await Promise.all(workers.map((worker, index) => worker.ask('schedule', { ...job, first: index === 0 })));
  const from = Math.ceil(Date.now() / period) * period + (count > 1000 ? 0 : period);
  const to = from + ticks * period;
  await sleep(to - Date.now() - 100);
  const starts = (await Promise.all(workers.map((worker) => worker.ask('starts'))))
    .flat()
    .filter(({ tick }) => tick >= from && tick < to);
  await Promise.all([stopAll(workers), redis.stop()]);
  const all = starts.map(({ delay }) => delay);
  // A tick that has not started a whole period later counts as missed, and as that late.
  const missed = count * ticks - new Set(starts.map(({ key, tick }) => `${key} ${tick}`)).size;
  return {
    p50: percentile(all, 0.5),
    p99: percentile([...all, ...Array(missed).fill(period)], 0.99),
    missed,
  };
}

const timed = async (work) => {
  const began = performance.now();
  await work();
  return performance.now() - began;
};

export const jobRows = {
  async tick(report) {
    const samples = await interleave(Object.keys(schedulers), 3, (name) => delays(name, 1, 1, 6));
    report(
      {
        title: 'Tick to start of body, 3 instances: p50',
        unit: 'ms',
        goal: 1 / 1.2,
        lower: true,
        field: 'p50',
      },
      samples,
    );
  },

  async many(report) {
    for (const [count, seconds, ticks] of [
      [1000, 3, 3],
      [10_000, 15, 1],
    ]) {
      const samples = await interleave(Object.keys(schedulers), 1, (name) =>
        delays(name, count, seconds, ticks),
      );
      report(
        {
          title: `${count.toLocaleString('en')} jobs due at once: p99 start delay`,
          unit: 'ms',
          goal: 4,
          lower: true,
          field: 'p99',
        },
        samples,
      );
      report(
        {
          title: `${count.toLocaleString('en')} jobs due at once: missed`,
          unit: 'ticks',
          lower: true,
          field: 'missed',
        },
        samples,
      );
    }
  },

  async inspect(report, { rounds }) {
    for (const [store, server] of Object.entries({
      Redis: await RedisServer.start(),
      PostgreSQL: await PostgresServer.start(),
    })) {
      for (const count of [10, 10_000]) {
        const app = await ourApp(server.url, `jobs-${count}`);
        const jobs = app.get(ExclusiveJobsService);
        await Promise.all(
          Array.from({ length: count }, (_, index) =>
            jobs.register({ key: `job-${index}`, ttl: '30s', every: index ? '300d' : 10, handler() {} }),
          ),
        );
        await until(async () => (await jobs.history('job-0')).length >= 100);
        jobs.unregister('job-0');
        for (const [call, work] of Object.entries({
          list: () => jobs.list(),
          history: () => jobs.history('job-0'),
        })) {
          report(
            { title: `${call}, ${count.toLocaleString('en')} jobs, ${store}`, unit: 'ms' },
            await interleave([OURS], rounds, () => timed(work)),
          );
        }
        await app.close();
      }
      await server.stop();
    }
  },

  async boot(report, { rounds }) {
    const redis = await RedisServer.start();
    const program = `
      const [{ NestFactory }] = await Promise.all(['@nestjs/core', '@nestjs/common', '@nestjs/schedule'].map((name) => import(name)));
      const began = performance.now();
      const { LockModule } = await import('nestjs-exclusive-cron');
      const imported = performance.now();
      const app = await NestFactory.createApplicationContext(LockModule.forRoot({ url: '${redis.url}' }), { logger: false });
      console.log(JSON.stringify({ import: imported - began, boot: performance.now() - imported }));
      await app.close();`;
    const run = () =>
      JSON.parse(
        execFileSync(process.execPath, ['--input-type=module', '-e', program], { encoding: 'utf8' }),
      );
    report({ title: 'First boot on an empty Redis', unit: 'ms', field: 'boot' }, { [OURS]: [run()] });
    const samples = await interleave([OURS], rounds, run);
    report({ title: 'Import, after Nest', unit: 'ms', field: 'import' }, samples);
    report({ title: 'Boot, with loading ioredis and connecting', unit: 'ms', field: 'boot' }, samples);
    await redis.stop();
  },
};
