import { expect, test } from '@jest/globals';
import { spawnSync } from 'node:child_process';

test.each([
  ['mysql', 'kill,freeze,partition,drop replies,half-open links,crash server,flush,restore'],
  ['mongodb', 'kill,freeze,partition,drop replies,half-open links,failover,flush,restore'],
])(
  'the fault harness finds no violation on %s',
  (store, kinds) => {
    const args = ['--seed', '1', '--seconds', '20', '--parts', 'stores', '--stores', store, '--only', kinds];
    const { status, stdout, stderr } = spawnSync(process.execPath, ['dist/test/faults/main.js', ...args], {
      encoding: 'utf8',
    });
    expect({ status, output: status === 0 ? '' : stdout + stderr }).toEqual({ status: 0, output: '' });
    expect(stdout).toContain(store);
  },
  180_000,
);
