import { RedisServer } from '../../libs/dev-servers/src/index.js';
import { sleep } from '../support/until.js';
import { percentile } from './measure.js';
import { startWorker, stopAll } from './workers.js';

/** For storing the jobs of the ticks that are measured. */
const FILL_TIME = 4000;

/**
 * Start delays of `count` jobs, for each of the first `ticks` ticks after all instances have booted. `seconds` must
 * divide a minute, or the cron expression is not a fixed period. `beforeTick` is called shortly before each tick, and
 * once more at the end.
 */
export async function delays(
  name,
  { count, seconds, ticks, instances = 3, Server = RedisServer, beforeTick },
) {
  const [server, ...workers] = await Promise.all([
    Server.start(),
    ...Array.from({ length: instances }, () => startWorker()),
  ]);
  const period = seconds * 1000;
  const job = { name, url: server.url, count, cron: `*/${seconds} * * * * *`, period, offset: 0 };
  // The first alone, because some peers create their tables then.
  await workers[0].ask('schedule', { ...job, first: true });
  await Promise.all(workers.slice(1).map((worker) => worker.ask('schedule', job)));
  const nextTick = (margin) => Math.ceil((Date.now() + margin) / period) * period;
  const planned = nextTick(count > 1000 ? FILL_TIME : 0);
  await workers[0].ask('fill', { from: planned, ticks: ticks + 3 });
  const from = Math.max(planned, nextTick(300));
  for (let index = 0; index <= ticks; index++) {
    await sleep(from + index * period - Date.now() - 200);
    await beforeTick?.({ index, server, workers });
  }
  const starts = (await Promise.all(workers.map((worker) => worker.ask('starts')))).flat();
  await stopAll(workers);
  await server.stop();
  return Array.from({ length: ticks }, (_, index) => {
    const own = starts.filter(({ tick }) => tick === from + index * period);
    // A tick that has not started a whole period later counts as missed, and as that late.
    const started = new Set(own.map(({ key }) => key)).size;
    const all = [...own.map(({ delay }) => delay), ...Array(count - started).fill(period)];
    return {
      p99: percentile(all, 0.99),
      latest: percentile(all, 1),
      missed: count - started,
      repeated: own.length - started,
    };
  });
}

export const mapValues = (samples, change) =>
  Object.fromEntries(Object.entries(samples).map(([name, rounds]) => [name, change(rounds)]));
export const laterTicks = (samples) =>
  mapValues(samples, (rounds) => rounds.flatMap((ticks) => ticks.slice(1)));
