import { PostgresServer, RedisServer } from '../../libs/dev-servers/src/index.js';
import { OURS, ourApp } from './contenders.js';
import { delays, laterTicks } from './delays.js';
import { interleave, summarise, timed } from './measure.js';
import { STORED } from './schedulers.js';
import { startWorker } from './workers.js';

const CROWD = { count: 10_000, seconds: 10, ticks: 4 };
const ZONES = ['Europe/Warsaw', 'America/New_York', 'Asia/Tokyo', 'UTC'];
const median = (samples) => summarise(samples).median;
const ours = (samples) => ({ [OURS]: samples });

/** Microseconds of Redis's CPU for each run, in each period after the first. */
async function storeCpu(instances) {
  const readings = [];
  async function beforeTick({ server }) {
    readings.push(await server.cpuTime());
  }
  const ticks = await delays(STORED, { ...CROWD, instances, beforeTick });
  return ticks
    .map(({ missed }, index) => (readings[index + 1] - readings[index]) / (CROWD.count - missed))
    .slice(1);
}

/** No two have the same expression, and none is due within three months. */
function distinctSchedule(index) {
  const month = ((new Date().getMonth() + 6) % 12) + 1;
  const cron = `${index % 60} ${Math.floor(index / 60) % 60} ${Math.floor(index / 3600) % 24} ${1 + Math.floor(index / 86_400)} ${month} *`;
  return {
    key: `digest:${index}`,
    handler: 'digest',
    cron,
    timeZone: ZONES[index % 4],
    data: { seller: index },
  };
}

export async function storeMany(jobs, count) {
  for (let first = 0; first < count; first += 1000) {
    await Promise.all(
      Array.from({ length: 1000 }, (_, index) => jobs.schedule(distinctSchedule(first + index))),
    );
  }
}

export const storedRows = {
  async 'stored-cpu'(report) {
    const [two, sixteen] = [await storeCpu(2), await storeCpu(16)];
    const title = "Stored schedules: Redis's CPU for each run";
    report({ title: `${title}, 2 instances`, unit: 'µs' }, ours(two));
    report({ title: `${title}, 16 instances`, unit: 'µs' }, ours(sixteen));
    report({ title: `${title}, 16 over 2`, unit: 'times' }, ours([median(sixteen) / median(two)]));
  },

  async 'stored-delay'(report) {
    for (const [Server, goalsByPeers] of [
      [RedisServer, [[5, 'BullMQ']]],
      [
        PostgresServer,
        [
          [4, 'graphile-worker 0.16'],
          [2, 'graphile-worker 0.18', 'pg-boss 12'],
        ],
      ],
    ]) {
      const names = [OURS, ...goalsByPeers.flatMap((goalAndPeers) => goalAndPeers.slice(1))];
      const samples = laterTicks(
        await interleave(names, 2, (name) => delays(name === OURS ? STORED : name, { ...CROWD, Server })),
      );
      for (const [goal, ...peers] of goalsByPeers) {
        report(
          {
            title: `10,000 stored schedules due at once, ${Server === RedisServer ? 'Redis' : 'PostgreSQL'}: p99 start delay`,
            unit: 'ms',
            lower: true,
            field: 'p99',
            goal,
          },
          Object.fromEntries([OURS, ...peers].map((name) => [name, samples[name]])),
        );
      }
    }
  },

  async 'stored-kill'(report) {
    // The last tick has a process fewer. What that one had started is kept.
    async function beforeTick({ index, workers }) {
      if (index !== 2) return;
      const starts = await workers[2].ask('starts');
      await workers[2].stop();
      workers[2] = { ask: () => starts, stop() {} };
    }
    for (const [store, Server] of Object.entries({ Redis: RedisServer, PostgreSQL: PostgresServer })) {
      const [, without, killed] = await delays(STORED, { ...CROWD, ticks: 3, Server, beforeTick });
      const title = `An instance is killed just before 10,000 are due, ${store}`;
      report(
        { title: `${title}: the last start is later by`, unit: 'ms' },
        ours([killed.latest - without.latest]),
      );
      report(
        { title: `${title}: missed or repeated`, unit: 'ticks' },
        ours([killed.missed + killed.repeated]),
      );
    }
  },

  async 'stored-size'(report, { rounds }) {
    for (const [store, Server] of Object.entries({ Redis: RedisServer, PostgreSQL: PostgresServer })) {
      const loads = [];
      for (const count of [10_000, 100_000]) {
        const server = await Server.start();
        const { app, jobs } = await ourApp(OURS, server.url);
        const row = (what, unit, samples, field?) =>
          report(
            { title: `${count.toLocaleString('en')} stored schedules, ${store}: ${what}`, unit, field },
            ours(samples),
          );
        row('storing all', 'ms', [await timed(() => storeMany(jobs, count))]);
        let extra = count;
        for (const [what, call] of Object.entries({
          schedule: () => jobs.schedule(distinctSchedule(extra++)),
          unschedule: () => jobs.unschedule(distinctSchedule(--extra).key),
          'a page of list': () => jobs.list({ handler: 'digest', after: 'digest:5', limit: 100 }),
        })) {
          row(what, 'ms', (await interleave([OURS], rounds, () => timed(call)))[OURS]);
        }
        await app.close();

        const worker = await startWorker();
        const load = await worker.ask('load', { url: server.url, idleFor: 10_000 });
        await Promise.all([worker.stop(), server.stop()]);
        loads.push(load);
        row('boot', 'ms', [load.boot]);
        row('heap for each', 'bytes', [load.bytes / count]);
        row('CPU in 10 idle seconds', 'ms', [load.idle]);
      }
      for (const [what, field] of Object.entries({ boot: 'boot', heap: 'bytes' })) {
        const title = `100,000 stored schedules over 10,000, ${store}: ${what}`;
        report({ title, unit: 'times' }, ours([loads[1][field] / loads[0][field]]));
      }
    }
  },
};
