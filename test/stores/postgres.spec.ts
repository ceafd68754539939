import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { PostgresServer, sql } from '../../libs/dev-servers/src/index.js';
import { crashBackend } from '../support/backups.js';
import { boot, later } from '../support/fixtures.js';
import { until } from '../support/until.js';

let server;
let count = 0;
beforeAll(async () => void (server = await PostgresServer.start()));
afterAll(() => server.stop());
const emptyDatabase = () => server.createDatabase(`test_${++count}`);

test('ten first boots at once all work, and rows deleted by hand stop nothing', async () => {
  const url = await emptyDatabase();
  const apps = await Promise.all(Array.from({ length: 10 }, () => boot({ url, storeTimeout: '10s' })));
  expect(apps.map(({ locks }) => locks.status().error)).toEqual(Array(10).fill(undefined));
  const [{ locks, jobs }] = apps;
  const ticks = [];
  await jobs.register({
    key: 'job',
    ttl: '1s',
    every: 200,
    handler: ({ scheduledAt }) => ticks.push(Number(scheduledAt)),
  });
  const lock = await until(() => locks.tryAcquire('key', 900).catch(() => null));
  expect(await sql(url, 'SELECT * FROM locks')).toEqual([
    {
      resource: 'lock/lock:key',
      locked_by: expect.any(String),
      locked_at: expect.any(Date),
      expires_at: expect.any(Date),
    },
  ]);

  await until(() => ticks.length);
  await sql(url, 'DELETE FROM locks; DELETE FROM locks_records');
  const before = ticks.length;
  await once(lock.signal, 'abort');
  await until(() => ticks.length > before + 1);
  expect(new Set(ticks).size).toBe(ticks.length);
});

test('a role that may not create tables is told how to get them, and then works', async () => {
  const url = await emptyDatabase();
  await sql(url, 'CREATE ROLE app LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC');
  const asApp = { url: url.replace('postgres@', 'app@') };
  await expect(boot(asApp)).rejects.toThrow('exclusive-cron schema');
  const migration = execFileSync(process.execPath, ['libs/lock/dist/esm/ops/cli/main.js', 'schema'], {
    encoding: 'utf8',
  });
  await sql(
    url,
    `${migration} GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app; GRANT ALL ON SEQUENCE locks_tokens TO app`,
  );
  expect(await (await boot(asApp)).locks.tryAcquire('key', '1s')).toMatchObject({ guarded: true });
});

test.each([[['one']], [['one', 'two']]])(
  'a long lock on %j that was released stays free after a crash',
  async (keys) => {
    // Without the WAL writer's flush, a commit that does not wait for the disk is sure to be lost.
    const crashing = later(await PostgresServer.start({ settings: ['wal_writer_delay=10s'] }));
    const { locks } = await boot({ url: crashing.url });
    await locks.withLock(keys, '10m', () => {});
    await crashBackend(crashing.url);
    expect(await sql(crashing.url, "SELECT resource FROM locks WHERE resource ~ 'one|two'")).toEqual([]);
  },
);

test('the rows of dead holders are swept, and a held lock survives a crash of the server', async () => {
  const url = await emptyDatabase();
  const { locks } = await boot({ url });
  await Promise.all(
    Array.from({ length: 100 }, (_, index) => locks.acquire(`forgotten-${index}`, '1s', { renew: false })),
  );
  const lock = await locks.acquire('kept', '20s');
  await server.restart();
  await until(async () => (await sql(url, 'SELECT FROM locks')).length === 1);
  expect(await lock.release()).toBe(true);
  expect((await until(() => locks.tryAcquire('kept', '1s').catch(() => null))).fencingToken).toBeGreaterThan(
    lock.fencingToken,
  );
});
