import { expect, test } from '@jest/globals';
import { execFileSync } from 'node:child_process';

test.each([
  ['waiters', 900_000],
  ['held', 1_800_000],
  ['jobs', 450_000],
  ['sizes', 3],
])(
  'ten times the limit on %s is refused within 512 MB of heap',
  (limit, refused) => {
    const output = execFileSync(
      process.execPath,
      ['--max-old-space-size=512', 'dist/test/faults/flood.js', limit],
      { encoding: 'utf8', timeout: 100_000, env: { ...process.env, NO_COLOR: '1', FORCE_COLOR: undefined } },
    );
    expect(Number(output)).toBe(refused);
  },
  120_000,
);
