import { expect, test } from '@jest/globals';
import { readdirSync, readFileSync } from 'node:fs';
import { posix } from 'node:path';

const ROOT = 'libs/lock/src';
const LAYERS = ['util', 'stores', 'locks', 'jobs', 'nest', 'ops'];

const imports = readdirSync(ROOT, { recursive: true, encoding: 'utf8' })
  .filter((file) => file.endsWith('.ts') && !file.endsWith('.spec.ts'))
  .flatMap((file) =>
    [...readFileSync(`${ROOT}/${file}`, 'utf8').matchAll(/(?:from |import\()'(\.[^']+)'/g)].map(
      ([, path]) => ({
        from: file,
        to: posix.join(posix.dirname(file), path),
      }),
    ),
  );
const layerOf = (file) => LAYERS.indexOf(file.split('/')[0]);

test('imports point one way', () => {
  expect(imports.length).toBeGreaterThan(300);
  expect(imports.filter(({ from, to }) => layerOf(from) >= 0 && layerOf(to) > layerOf(from))).toEqual([]);
});

test('nothing above the store client sees a shard or a store of a particular kind', () => {
  const above = imports.filter(({ from }) => layerOf(from) > LAYERS.indexOf('stores'));
  const hidden =
    /^stores\/(redis|postgres|quorum|generic|drivers|client\/(shard-client|heartbeat|open-shards))/;
  // The command line prints the tables' SQL, which needs no connection.
  expect([...new Set(above.filter(({ to }) => hidden.test(to)).map(({ from }) => from))]).toEqual([
    'ops/cli/schema.ts',
  ]);
});
