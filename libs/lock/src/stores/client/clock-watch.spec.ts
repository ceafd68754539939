import { expect, test } from '@jest/globals';
import * as fc from 'fast-check';
import { ClockWatch } from './clock-watch.js';

const TIMEOUT = 2000;
const reading = fc.record({ pause: fc.nat(60_000), there: fc.nat(TIMEOUT - 1), back: fc.nat(10_000) });

/** Reads a server's clock, which runs `drift` fast, over a link with these delays. */
function watched(readings, drift) {
  let now = 0;
  const watch = new ClockWatch({ monotonic: () => now });
  const serverTime = () => 1_800_000_000_000 + now * (1 + drift);
  const alarms = readings.map(({ pause, there, back }) => {
    now += pause;
    const [sentAt, deadline] = [now, watch.deadline(TIMEOUT)];
    now += there;
    const time = serverTime();
    now += back;
    const isAlarm = time > deadline + 1 || watch.hasStepped(time, sentAt);
    watch.note(time, sentAt);
    return isAlarm;
  });
  return { watch, alarms, now, time: serverTime() };
}

test('neither slow answers nor drift are taken for a step, and a real step is', () =>
  fc.assert(
    fc.property(fc.array(reading), fc.integer({ min: -400, max: 400 }), (readings, partsPerMillion) => {
      const quick = { pause: 0, there: 1, back: 1 };
      const { watch, alarms, now, time } = watched([...readings, quick], partsPerMillion / 1e6);
      expect(alarms).not.toContain(true);
      expect([watch.hasStepped(time + 1100, now), watch.hasStepped(time - 1100, now)]).toEqual([true, true]);
      expect(watch.deadline(TIMEOUT)).toBeLessThan(time + TIMEOUT + 10);
    }),
    { seed: 13, numRuns: 1000 },
  ));
