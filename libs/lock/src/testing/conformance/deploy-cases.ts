import assert from 'node:assert/strict';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { CronRun } from '../../jobs/run/cron-run.js';
import { type Cases, type Instance, until } from './rig.js';

/** A job that runs only when it is triggered. */
const BY_HAND = { ttl: '1m', cron: '0 0 29 2 *' };

const outcomesOf = async ({ jobs }: Instance, key: string) =>
  (await jobs.history(key)).map(({ outcome }) => outcome).join();

export const deployCases: Cases = {
  async 'a run is handed over with a large checkpoint, which the next tick gets as its last success'(rig) {
    const [leaving, staying] = await rig.fleet(2);
    const state = { text: `"'\\\0é😀`, filler: 'x'.repeat(60_000) };
    const runs: CronRun[] = [];
    const handler = async (run: CronRun) => {
      if (runs.push(run) > 1) return;
      await once(run.stopping, 'abort');
      await run.checkpoint(state);
    };
    await leaving.jobs.register({ key: 'handed-over', ...BY_HAND, handler });
    await leaving.jobs.trigger('handed-over');
    await until('it runs', () => runs.length);
    await staying.jobs.register({ key: 'handed-over', ...BY_HAND, handler });
    await leaving.app.close();
    await until(
      'it has been continued',
      async () => (await outcomesOf(staying, 'handed-over')) === 'succeeded,handed-over',
    );
    await staying.jobs.trigger('handed-over');
    await until('it has run again', () => runs.length === 3);

    const [first, second, next] = runs;
    assert.deepEqual([second.scheduledAt, second.resumeFrom], [first.scheduledAt, state]);
    assert.deepEqual(next.lastSuccess, { scheduledAt: first.scheduledAt, checkpoint: state });
  },

  async 'progress shows on another instance, whose cancel reaches the holder long before a renewal'(rig) {
    const [worker, operator] = await rig.fleet(2);
    const handler = ({ progress, signal }: CronRun) => {
      progress(1, 2);
      return once(signal, 'abort');
    };
    await worker.jobs.register({ key: 'cancelled', ...BY_HAND, ttl: '1h', handler });
    await operator.jobs.trigger('cancelled');
    await until(
      'it shows progress',
      async () => (await operator.jobs.list({ keys: ['cancelled'] }))[0].progress?.done,
    );
    await operator.jobs.cancel('cancelled');
    await until('it has ended', async () => (await outcomesOf(operator, 'cancelled')) === 'cancelled');
  },

  async 'the newest instance brings its schedule and takes it along, and reschedule overrides both'(rig) {
    const [old, fresh] = await rig.fleet(2);
    const ticks: number[] = [];
    const job = { key: 'agreed', ttl: '5s', handler: (run: CronRun) => ticks.push(Number(run.scheduledAt)) };
    const twoTicksOf = async (period: number) => {
      const from = ticks.length;
      await until(
        `it runs every ${period} ms`,
        () => ticks.slice(from).filter((tick) => tick % period === 0).length >= 2,
      );
    };
    await old.jobs.register({ ...job, every: 201 });
    await twoTicksOf(201);
    await fresh.jobs.register({ ...job, every: '300d' });
    await sleep(500);
    const ticksBefore = ticks.length;
    await sleep(500);
    assert.equal(ticks.length, ticksBefore);
    const [{ disagreeing }] = await old.jobs.list({ keys: ['agreed'] });
    assert.deepEqual(disagreeing, [{ instance: 'instance-0', schedule: { every: 201 } }]);

    await fresh.app.close();
    await twoTicksOf(201);
    const instances = (await old.jobs.instances()).filter(({ jobs }) => jobs.includes('agreed'));
    assert.deepEqual(
      instances.map(({ instance }) => instance),
      ['instance-0'],
    );
    await old.jobs.reschedule('agreed', { every: 157 });
    await twoTicksOf(157);
  },
};
