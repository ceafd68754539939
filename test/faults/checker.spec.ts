import { expect, test } from '@jest/globals';
import { findUnaccounted, findViolations } from './checker.js';
import { rounds } from './nemesis.js';

test('a seed repeats its faults', () => {
  const first = (seed) => {
    const schedule = rounds(seed, ['a', 'b'], { faults: { x: 1 }, forgetful: { y: 1 } });
    return Array.from({ length: 50 }, () => schedule.next().value);
  };
  expect(first(1)).toEqual(first(1));
  expect(first(1)).not.toEqual(first(2));
});

test('the checker finds a token that goes back, a crash and a silent loss', () => {
  const write = (by, token, at) => ({ type: 'write', key: 'key', by, token, at });
  expect(
    findViolations([write('a', 2, 1), write('b', 1, 2), { type: 'crash', by: 'a', error: 'x' }]),
  ).toEqual(['crash: a: x', 'token order: key, 1 after 2']);
  expect(
    findUnaccounted(
      [{ type: 'start', key: 'key', tick: 10 }],
      [{ scheduledAt: 30, until: 40 }],
      { key: 'key', every: 10 },
      10,
      40,
    ).lost,
  ).toEqual(['silent loss: key at 20']);
});
