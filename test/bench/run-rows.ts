import { EventEmitter, once } from 'node:events';
import { PostgresServer, RedisServer } from '../../libs/dev-servers/src/index.js';
import { OURS, ourApp } from './contenders.js';
import { interleave, timed } from './measure.js';

const BY_HAND = { ttl: '30s', every: '300d' };

/** An instance with `count` jobs. The body of `job-0` tells `runs` when it starts, and ends when it is told to. */
async function worker(url, prefix, count, runs) {
  const instance = await ourApp(OURS, url, prefix);
  async function handler(run) {
    const either = AbortSignal.any([run.signal, run.stopping]);
    runs.emit('started', run);
    await once(either, 'abort');
    runs.emit('stopped');
    either.throwIfAborted();
  }
  await Promise.all(
    Array.from({ length: count }, (_, index) =>
      instance.jobs.register({ key: `job-${index}`, ...BY_HAND, handler }),
    ),
  );
  return instance;
}

export const runRows = {
  async steer(report, { rounds }) {
    for (const [store, Server] of Object.entries({ Redis: RedisServer, PostgreSQL: PostgresServer })) {
      const server = await Server.start();
      for (const count of [10, 10_000]) {
        const [runs, prefix] = [new EventEmitter(), `steer-${count}`];
        const { app, jobs } = await ourApp(OURS, server.url, prefix);
        let holder = await worker(server.url, prefix, count, runs);
        const start = async () => (await Promise.all([once(runs, 'started'), jobs.trigger('job-0')]))[0][0];
        const row = async (call, sample) =>
          report(
            { title: `${call}, ${count.toLocaleString('en')} jobs, ${store}`, unit: 'ms' },
            await interleave([OURS], rounds, sample),
          );

        const run = await start();
        if (count === 10) {
          await row('checkpoint of 10 bytes', () => timed(() => run.checkpoint('x'.repeat(8))));
          await row('checkpoint of 64 KB', () => timed(() => run.checkpoint('x'.repeat(65_534))));
        }
        await row('From cancel to its signal', async () => {
          const took = await timed(() => Promise.all([once(runs, 'stopped'), jobs.cancel('job-0')]));
          await start();
          return took;
        });
        await row('From a shutdown to the next attempt', async () => {
          const leaving = holder;
          holder = await worker(server.url, prefix, count, runs);
          let closed;
          const took = await timed(() => {
            closed = leaving.app.close();
            return once(runs, 'started');
          });
          await closed;
          return took;
        });
        let days = 300;
        await row('reschedule', () => timed(() => jobs.reschedule('job-1', { every: `${++days}d` })));
        await row('instances', () => timed(() => jobs.instances()));
        await Promise.all([app.close(), holder.app.close()]);
      }
      await server.stop();
    }
  },
};
