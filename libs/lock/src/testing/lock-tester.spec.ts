import { expect, test } from '@jest/globals';
import { once } from 'node:events';
import { boot, gate } from '../../../../test/support/fixtures.js';
import { LockTester, LockTestingModule } from './index.js';

async function start(handler) {
  const { app, jobs } = await boot(undefined, {
    imports: [LockTestingModule.forRoot({ now: '2027-03-01' })],
  });
  await jobs.register({ key: 'job', ttl: '30s', every: '1m', jitter: '10s', handler });
  return { tester: app.get(LockTester), jobs };
}

test('fireTick resumes from a given checkpoint, for that tick alone', async () => {
  const seen = [];
  const { tester } = await start(({ resumeFrom }) => seen.push(resumeFrom));
  expect(await tester.fireTick('job', { resumeFrom: { id: 7 } })).toMatchObject({
    status: 'succeeded',
    attempt: 2,
  });
  expect(await tester.fireTick('job')).toMatchObject({ status: 'succeeded', attempt: 1 });
  expect(seen).toEqual([{ id: 7 }, undefined]);
});

test('deliverShutdown hands a run over, and the app continues it', async () => {
  const [started, slowStep] = [gate(), gate()];
  const steps = [];
  const { tester, jobs } = await start(async ({ resumeFrom = 0, checkpoint }) => {
    started.open();
    for (let step = resumeFrom + 1; step <= 3; step++) {
      await slowStep.opened;
      steps.push(step);
      await checkpoint(step);
    }
  });
  await expect(tester.deliverShutdown('job')).rejects.toThrow('is not running');
  const tick = tester.fireTick('job');
  await started.opened;
  const shutdown = tester.deliverShutdown('job');
  slowStep.open();
  expect([await shutdown, await tick]).toMatchObject([{ status: 'handed-over' }, { status: 'handed-over' }]);
  expect(steps).toEqual([1, 2, 3]);
  expect(await jobs.history('job')).toMatchObject([{ outcome: 'succeeded' }, { outcome: 'handed-over' }]);
});

test('deliverShutdown cuts off a run that ignores stopping, once shutdownTimeout has passed', async () => {
  const { tester, jobs } = await start(({ signal }) => once(signal, 'abort'));
  await jobs.trigger('job');
  await tester.advance(1);
  const shutdown = tester.deliverShutdown('job');
  await tester.advance('20s');
  expect(await shutdown).toMatchObject({ status: 'interrupted' });
});
