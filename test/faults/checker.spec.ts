import { expect, test } from '@jest/globals';
import {
  findBrokenResumes,
  findFalseUp,
  findNotContinued,
  findOffSchedule,
  findUnaccounted,
  findViolations,
} from './checker.js';
import { rounds } from './nemesis.js';

test('a seed repeats its faults', () => {
  const first = (seed) => {
    const schedule = rounds(seed, ['a', 'b'], { faults: { x: 1 }, losses: { y: 1 }, stalls: {} });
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

test('the checker finds a status of up while no lock is granted, but not on an instance that was frozen', () => {
  const up = (by, step) =>
    Array.from({ length: 5000 / step + 1 }, (_, index) => ({
      type: 'status',
      by,
      state: 'up',
      at: index * step,
    }));
  const notes = [...up('a', 250), ...up('frozen', 5000)].sort((a, b) => a.at - b.at);
  expect(findFalseUp(notes, ['key'])).toEqual([expect.stringMatching(/^false up: a /)]);
  expect(
    findFalseUp(
      [...notes.slice(0, 10), { type: 'write', key: 'key', at: 2200 }, ...notes.slice(10)],
      ['key'],
    ),
  ).toEqual([]);
});

test('the checker finds a step that is left out or repeated, a lost handover and a run off the schedule', () => {
  const run = { key: 'key', tick: 10 };
  const step = (attempt, number) => ({ type: 'step', ...run, attempt, step: number });
  const handover = { type: 'handed-over', ...run, attempt: 1 };
  expect(findBrokenResumes([step(1, 1), handover, step(2, 1), step(3, 1), step(4, 3)])).toEqual([
    'step twice: key at 10, 1',
    'step left out: key at 10, 3 after 1',
  ]);
  expect(findNotContinued([handover])).toHaveLength(1);
  expect(findNotContinued([handover, { type: 'start', ...run, attempt: 2 }])).toEqual([]);
  const periods = [
    { from: 0, to: 20, intervals: [10] },
    { from: 20, to: 50, intervals: [7] },
  ];
  const starts = [10, 14, 28, 30].map((tick) => ({ key: 'key', tick, by: 'a' }));
  expect(findOffSchedule(starts, periods)).toEqual([
    'off schedule: key at 14, on a',
    'off schedule: key at 30, on a',
  ]);
});
