import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { RedisServer } from '../../libs/dev-servers/src/index.js';
import { until } from '../support/until.js';
import { OURS, ourApp } from './contenders.js';
import { interleave, timed } from './measure.js';
import { storeMany } from './stored-rows.js';
import { startWorker } from './workers.js';

const COMMANDS = [
  'status',
  'status digest:777',
  'history --failed',
  'history digest:7',
  'trigger digest:7 --wait',
];

export const onCallRows = {
  async 'on-call'(report) {
    for (const count of [1000, 100_000]) {
      const redis = await RedisServer.start();
      const { app, jobs } = await ourApp(OURS, redis.url);
      await storeMany(jobs, count);
      await app.close();
      const worker = await startWorker();
      await worker.ask('load', { url: redis.url, idleFor: 0 });
      const env = { LOCK_URL: redis.url, LOCK_PREFIX: 'bench' };
      const cli = (args, output = 'ignore') =>
        spawn(process.execPath, ['libs/lock/dist/esm/ops/cli/main.js', ...args], {
          env,
          stdio: ['ignore', output, 'inherit'],
        });
      const row = async (what, rounds, work) =>
        report(
          { title: `${what}, ${count.toLocaleString('en')} schedules`, unit: 'ms' },
          await interleave([OURS], rounds, () => timed(work)),
        );

      for (const command of COMMANDS) {
        await row(command, 3, async () => {
          const [code] = await once(cli(command.split(' ')), 'exit');
          if (code !== 0) throw new Error(`${command} exited with ${code}`);
        });
      }

      const dashboard = cli(['dashboard', '--json'], 'pipe');
      const [origin, token] = JSON.parse(await once(dashboard.stdout, 'data')).url.split('#');
      const read = async (query) =>
        (await (await fetch(`${origin}state?${query}`, { headers: { 'x-exclusive-cron': token } })).json())
          .data;
      await row('Dashboard, until all are checked', 1, () =>
        until(async () => (await read('')).survey, 120_000),
      );
      await row('Dashboard, the first page', 15, () => read(''));
      await row("Dashboard, a job's page", 15, () => read('view=job&job=digest:7'));
      dashboard.kill();
      await Promise.all([once(dashboard, 'exit'), worker.stop()]);
      await redis.stop();
    }
  },
};
