import { expect, test } from '@jest/globals';
import * as fc from 'fast-check';
import { ManualClock } from '../../testing/manual-clock.js';
import { TimedEntry } from '../../util/time-buckets.js';
import { Dispatcher, inAskingOrder } from './dispatch.js';

test('every due job is woken once: own ones from the earliest, then new ones, then others’ from the latest', async () => {
  const own = [1, 2, 3, 4, 5].map((startedAt) => ({ startedAt, ranHere: true }));
  const others = [5, 4, 3, 2, 1].map((startedAt) => ({ startedAt, ranHere: false }));
  const inOrder = [...own, undefined, ...others];
  await fc.assert(
    fc.property(fc.array(fc.constantFrom(...inOrder), { maxLength: 200, size: 'max' }), (claims) => {
      const due = claims.map((lastClaim) => ({ lastClaim }));
      const order = inAskingOrder(due);
      expect(order.map((job) => due.indexOf(job)).sort((a, b) => a - b)).toEqual([...due.keys()]);
      const expected = inOrder.flatMap((one) => claims.filter((claim) => claim === one));
      expect(order.map(({ lastClaim }) => lastClaim)).toEqual(expected);
    }),
    { seed: 7 },
  );
});

test.each([
  ['answers at once', () => Promise.resolve(), 1000],
  ['never answers', () => new Promise(() => {}), 128],
])(
  'a crowd is woken as fast as the store answers, and all of it if the store %s',
  async (_, answer, atOnce) => {
    const clock = new ManualClock();
    const dispatcher = new Dispatcher({ now: () => clock.monotonic() }, clock);
    const woken = [];
    for (let id = 0; id < 1000; id++) {
      dispatcher.set(new TimedEntry({ wake: () => woken.push(id) && answer() }), clock.monotonic() + 10);
    }
    await clock.advance(10);
    expect(woken).toHaveLength(atOnce);
    await clock.advance(60);
    expect([woken.length, new Set(woken).size, clock.timers.size]).toEqual([1000, 1000, 0]);
  },
);
