import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { HandlerOptions } from '../../jobs/policy/job-options.js';
import type { CronRun } from '../../jobs/run/cron-run.js';
import { JobHandler } from '../../nest/decorators/job-handler.decorator.js';
import { type Cases, until } from './rig.js';

function handlerOf(name: string, body: (run: CronRun) => unknown, options?: HandlerOptions) {
  class Handler {
    @JobHandler(name, '5s', options)
    run(run: CronRun): unknown {
      return body(run);
    }
  }
  return Handler;
}

export const storedCases: Cases = {
  async 'a stored schedule waits for its handler, outlives its maker, takes new data, and ends'(rig) {
    const runs: CronRun[] = [];
    const handler = handlerOf('digest', (run) => runs.push(run));
    const data = { text: `"'\\\0é😀`, filler: 'x'.repeat(16_000) };
    const schedule = { key: 'stored:one', handler: 'digest', every: 200, data };
    const maker = await rig.boot('maker');
    await maker.jobs.schedule(schedule);
    const [listed] = await maker.jobs.list({ handler: 'digest' });
    assert.deepEqual([listed.key, listed.instances], ['stored:one', []]);
    await maker.app.close();

    const [worker] = await Promise.all([rig.boot('first', [handler]), rig.boot('second', [handler])]);
    await until('it runs', () => runs.length >= 2);
    assert.deepEqual(runs[0].data, data);
    await worker.jobs.schedule({ ...schedule, data: 'changed' });
    await until('it runs with the new data', () => runs.at(-1)!.data === 'changed');

    assert.equal(await worker.jobs.unschedule('stored:one'), true);
    await until('it is gone', async () => (await worker.jobs.keys({ prefix: 'stored:' })).length === 0);
    const ticks = runs.map(({ scheduledAt }) => Number(scheduledAt));
    await sleep(600);
    assert.equal(runs.length, new Set(ticks).size);
  },

  async 'every one of many stored schedules reaches the instance with the handler, which keeps to its concurrency'(
    rig,
  ) {
    const ran = new Set<string>();
    let [running, most] = [0, 0];
    const body = async ({ key }: CronRun) => {
      most = Math.max(most, ++running);
      await sleep(5);
      running--;
      ran.add(key);
    };
    const [maker] = await Promise.all([
      rig.boot('maker'),
      rig.boot('worker', [handlerOf('crowd', body, { concurrency: 8 })]),
    ]);
    const keys = Array.from({ length: 80 }, (_, index) => `crowd:${index}`).sort();
    await Promise.all(keys.map((key) => maker.jobs.schedule({ key, handler: 'crowd', every: '4s' })));
    await until('all have run', () => ran.size === keys.length);
    assert.ok(most <= 8, `${most} ran at once`);
    assert.deepEqual(
      await maker.jobs.keys({ handler: 'crowd', after: keys[9], limit: 5 }),
      keys.slice(10, 15),
    );
    await Promise.all(keys.map((key) => maker.jobs.unschedule(key)));
  },
};
