import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { ManualClock } from './testing/manual-clock.js';
import { Alarm, Alarms } from './alarms.js';

const sleeper = fc.nat(5);
const steps = fc.array(
  fc.oneof(
    fc.record({ set: sleeper, after: fc.constantFrom(1, 2, 3, 5, Infinity) }),
    fc.record({ clear: sleeper }),
    fc.record({ advance: fc.integer({ min: 1, max: 3 }) }),
  ),
  { maxLength: 40, size: 'max' },
);

test('each alarm rings once, at the time it was last set to, and clearing all leaves no timer', async () => {
  await fc.assert(
    fc.asyncProperty(steps, async (program) => {
      const clock = new ManualClock();
      const expected = new Map();
      const rung = [];
      const alarms = new Alarms(
        clock,
        () => clock.monotonic(),
        (due, now) => rung.push(...due.map((id) => [id, now])),
      );
      const places = Array.from({ length: 6 }, (_, id) => new Alarm(id));
      for (const step of program) {
        if ('set' in step) {
          expected.set(step.set, clock.monotonic() + step.after);
          alarms.set(places[step.set], expected.get(step.set));
        } else if ('clear' in step) {
          expected.delete(step.clear);
          alarms.clear(places[step.clear]);
        } else {
          await clock.advance(step.advance);
          const due = [...expected].filter(([id, at]) => at <= clock.monotonic() && expected.delete(id));
          expect(rung).toHaveLength(due.length);
          expect(new Map(rung.splice(0))).toEqual(new Map(due));
        }
        expect(alarms.size).toBe(expected.size);
        expect(new Set(alarms.sleepers)).toEqual(new Set(expected.keys()));
      }
      for (const place of places) alarms.clear(place);
      alarms.dropSpare();
      expect(clock.timers.size).toBe(0);
    }),
    { seed: 7, numRuns: 200 },
  );
});
