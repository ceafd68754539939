import { expect, test } from '@jest/globals';
import * as fc from 'fast-check';
import { ManualClock } from '../testing/manual-clock.js';
import { TIME_OUT_STEPS, withTimeOut } from './time-out.js';

/** Work that never ends, on a clock whose timers are each late by `block`. */
function silentWork(limit, block = 0) {
  const clock = new ManualClock(0);
  const setTimer = clock.setTimer.bind(clock);
  clock.setTimer = (callback, delay) => setTimer(callback, Math.max(delay, block));
  const work = { clock, gaveUpAt: undefined, onProgress: undefined };
  const wait = (onProgress) => new Promise(() => (work.onProgress = onProgress));
  void withTimeOut(clock, limit, wait, () => (work.gaveUpAt = clock.monotonic()));
  return work;
}

test('a time-out ends on time, and under a blocked event loop only after many turns', () =>
  fc.assert(
    fc.asyncProperty(fc.integer({ min: 500, max: 5000 }), async (limit) => {
      const [free, blocked] = [silentWork(limit), silentWork(limit, 2 * limit)];
      await free.clock.advance(2 * limit);
      await blocked.clock.advance(100 * limit);
      expect(free.gaveUpAt).toBe(limit);
      expect(blocked.gaveUpAt / (2 * limit)).toBeGreaterThanOrEqual(TIME_OUT_STEPS - 1);
    }),
    { seed: 13, numRuns: 50 },
  ));

test('progress starts it again', async () => {
  const work = silentWork(1600);
  await work.clock.advance(1500);
  work.onProgress();
  await work.clock.advance(5000);
  expect(work.gaveUpAt).toBe(3100);
});
