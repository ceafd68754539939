import { execFileSync } from 'node:child_process';
import { PostgresServer, RedisServer } from '../../libs/dev-servers/src/index.js';
import { until } from '../support/until.js';
import { OURS, ourApp, rivals } from './contenders.js';
import { delays, laterTicks, mapValues } from './delays.js';
import { interleave, timed } from './measure.js';
import { PEER_SCHEDULERS } from './schedulers.js';

export const jobRows = {
  async tick(report) {
    const samples = await interleave([OURS, ...rivals(PEER_SCHEDULERS)], 3, (name) =>
      delays(name, { count: 1, seconds: 1, ticks: 7 }),
    );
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
        delays(name, { count, seconds, ticks }),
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
