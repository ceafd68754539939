import { expect, test } from '@jest/globals';
import * as fc from 'fast-check';
import { ManualClock } from '../testing/manual-clock.js';
import { TimedEntry } from './time-buckets.js';
import { TimerQueue } from './timer-queue.js';

const item = fc.nat(5);
const steps = fc.array(
  fc.oneof(
    fc.record({ set: item, after: fc.constantFrom(1, 2, 3, 5, Infinity) }),
    fc.record({ clear: item }),
    fc.record({ advance: fc.integer({ min: 1, max: 3 }) }),
  ),
  { maxLength: 40, size: 'max' },
);

test('each entry fires once, at the time it was last set to, and clearing all leaves no timer', async () => {
  await fc.assert(
    fc.asyncProperty(steps, async (program) => {
      const clock = new ManualClock();
      const expected = new Map();
      const fired = [];
      const queue = new TimerQueue(
        clock,
        () => clock.monotonic(),
        (due, now) => fired.push(...due.map((id) => [id, now])),
      );
      const entries = Array.from({ length: 6 }, (_, id) => new TimedEntry(id));
      for (const step of program) {
        if ('set' in step) {
          expected.set(step.set, clock.monotonic() + step.after);
          queue.set(entries[step.set], expected.get(step.set));
        } else if ('clear' in step) {
          expected.delete(step.clear);
          queue.clear(entries[step.clear]);
        } else {
          await clock.advance(step.advance);
          const due = [...expected].filter(([id, at]) => at <= clock.monotonic() && expected.delete(id));
          expect(fired).toHaveLength(due.length);
          expect(new Map(fired.splice(0))).toEqual(new Map(due));
        }
        expect(queue.size).toBe(expected.size);
        expect(new Set(queue.items)).toEqual(new Set(expected.keys()));
      }
      for (const entry of entries) queue.clear(entry);
      expect(clock.timers.size).toBe(0);
    }),
    { seed: 7, numRuns: 200 },
  );
});
