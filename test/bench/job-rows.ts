import { execFileSync } from 'node:child_process';
import { PostgresServer, RedisServer } from '../../libs/dev-servers/src/index.js';
import { sleep, until } from '../support/until.js';
import { OURS, ourApp, rivals } from './contenders.js';
import { interleave, percentile, timed } from './measure.js';
import { PEER_SCHEDULERS } from './schedulers.js';
import { startWorker, stopAll } from './workers.js';

/**
 * Start delays of `count` jobs on three instances, for each of the first `ticks` ticks after all have booted.
 * `seconds` must divide a minute, or the cron expression is not a fixed period.
 */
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
  const from = Math.ceil(Date.now() / period) * period;
  await sleep(from + ticks * period - Date.now() - 100);
  const starts = (await Promise.all(workers.map((worker) => worker.ask('starts')))).flat();
  await Promise.all([stopAll(workers), redis.stop()]);
  return Array.from({ length: ticks }, (_, index) => {
    const own = starts.filter(({ tick }) => tick === from + index * period);
    // A tick that has not started a whole period later counts as missed, and as that late.
    const missed = count - new Set(own.map(({ key }) => key)).size;
    const all = [...own.map(({ delay }) => delay), ...Array(missed).fill(period)];
    return { p99: percentile(all, 0.99), missed };
  });
}

const mapValues = (samples, change) =>
  Object.fromEntries(Object.entries(samples).map(([name, rounds]) => [name, change(rounds)]));
const laterTicks = (samples) => mapValues(samples, (rounds) => rounds.flatMap((ticks) => ticks.slice(1)));

export const jobRows = {
  async tick(report) {
    const samples = await interleave([OURS, ...rivals(PEER_SCHEDULERS)], 3, (name) => delays(name, 1, 1, 7));
    report(
      { title: 'Tick to start of body, 3 instances', unit: 'ms', goal: 1 / 1.2, lower: true, field: 'p99' },
      laterTicks(samples),
    );
  },

  async many(report) {
    for (const [count, seconds, ticks] of [
      [1000, 2, 11],
      [10_000, 10, 4],
    ]) {
      const samples = await interleave([OURS, ...rivals(PEER_SCHEDULERS)], 2, (name) =>
        delays(name, count, seconds, ticks),
      );
      const jobs = `${count.toLocaleString('en')} jobs due at once`;
      const p99 = { unit: 'ms', lower: true, field: 'p99' };
      report({ ...p99, title: `${jobs}: p99 start delay`, goal: 4 }, laterTicks(samples));
      report(
        { ...p99, title: `${jobs}: p99 on the first tick` },
        mapValues(samples, (rounds) => rounds.map(([first]) => first)),
      );
      report(
        { title: `${jobs}: missed`, unit: 'ticks', lower: true },
        mapValues(samples, (rounds) => [rounds.flat().reduce((sum, { missed }) => sum + missed, 0)]),
      );
    }
  },

  async inspect(report, { rounds }) {
    for (const [store, server] of Object.entries({
      Redis: await RedisServer.start(),
      PostgreSQL: await PostgresServer.start(),
    })) {
      for (const count of [10, 10_000]) {
        const { app, jobs } = await ourApp(OURS, server.url, `jobs-${count}`);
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
    report(
      { title: 'First boot on an empty Redis that has just started', unit: 'ms', field: 'boot' },
      { [OURS]: [run()] },
    );
    const samples = await interleave([OURS], rounds, run);
    report({ title: 'Import, after Nest', unit: 'ms', field: 'import' }, samples);
    report({ title: 'Boot, with loading ioredis and connecting', unit: 'ms', field: 'boot' }, samples);
    await redis.stop();
  },
};
