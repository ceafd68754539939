import { expect, test } from '@jest/globals';
import { boot } from '../../../../test/support/fixtures.js';
import { World } from '../../../../test/support/simulation.js';

async function join(world, handler, more = {}) {
  const { app, jobs } = await boot(world.instance('api').options);
  await world.finish(jobs.register({ key: 'job', ttl: '5s', every: '10s', handler, ...more }));
  return { app, jobs };
}

test('a failure that a retry has put right stays so after the history has moved on, and another stays listed', async () => {
  const world = new World();
  let ticks = 0;
  function handler({ attempt }) {
    if (attempt === 1) ticks++;
    if (ticks === 2 || (ticks === 1 && attempt === 1)) throw new Error(`tick ${ticks}`);
  }
  const { jobs } = await join(world, handler, { retries: { times: 1, backoff: 100 } });
  await world.advance(1_300_000, 5000);
  expect(await jobs.failures()).toMatchObject([{ key: 'job', error: 'tick 2', attempt: 2 }]);
});

test('missed ticks are listed at once, and leave the list one by one as they are run again', async () => {
  const world = new World();
  await world.finish((await join(world, () => {}, { every: '1h' })).app.close());
  await world.clock.advance(3.5 * 3_600_000);
  const { jobs } = await join(world, () => {}, { every: '1h' });
  await world.advance(5000);
  const hours = [];
  for (
    let [failure] = await jobs.failures();
    failure && hours.length < 5;
    [failure] = await jobs.failures()
  ) {
    hours.push(failure.until.getUTCHours());
    await jobs.rerun('job', failure.until);
    await world.advance(1000);
  }
  expect(hours).toEqual([3, 2, 1]);
});

test('changes of schedule do not hide a failure from list()', async () => {
  const world = new World();
  const { jobs } = await join(world, () => JSON.parse(''));
  await world.advance(10_000);
  for (const every of ['1h', '2h', '3h', '4h', '5h']) await world.finish(jobs.reschedule('job', { every }));
  expect((await jobs.list())[0].failure).toMatchObject({ outcome: 'failed' });
});
