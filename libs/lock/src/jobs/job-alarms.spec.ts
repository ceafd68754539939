import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { inTurn } from './job-alarms.js';

test('every due job is woken once: own ones from the earliest, then new ones, then others’ from the latest', () => {
  fc.assert(
    fc.property(fc.array(fc.integer({ min: -5, max: 5 }), { maxLength: 200, size: 'max' }), (claims) => {
      const due = claims.map((lastClaim) => ({ lastClaim }));
      const order = inTurn(due);
      expect(order.map((job) => due.indexOf(job)).sort((a, b) => a - b)).toEqual([...due.keys()]);
      const expected = [1, 2, 3, 4, 5, 0, -5, -4, -3, -2, -1].flatMap((one) =>
        claims.filter((claim) => claim === one),
      );
      expect(order.map(({ lastClaim }) => lastClaim)).toEqual(expected);
    }),
    { seed: 7 },
  );
});
