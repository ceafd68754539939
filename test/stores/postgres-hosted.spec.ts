// PostgreSQL as people have it configured.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import * as fc from 'fast-check';
import pg from 'pg';
import { freePort, PostgresServer, sql } from '../../libs/dev-servers/src/index.js';
import { boot, later, ticksOf } from '../support/fixtures.js';
import { sleep, until } from '../support/until.js';

let server;
let count = 0;
beforeAll(async () => void (server = await PostgresServer.start({ env: {} })));
afterAll(() => server.stop());
const emptyDatabase = (settings?) => server.createDatabase(`test_${++count}`, settings);
const latin1 = () => emptyDatabase("ENCODING 'LATIN1' TEMPLATE template0");

test("number and date styles, and the app's own type parsers, change no result", async () => {
  const url = await emptyDatabase();
  for (const setting of [
    'extra_float_digits = -5',
    'array_nulls = off',
    "DateStyle = 'German'",
    "IntervalStyle = 'sql_standard'",
    "TimeZone = 'Asia/Kathmandu'",
  ]) {
    await sql(url, `ALTER DATABASE test_${count} SET ${setting}`);
  }
  const int8 = pg.types.getTypeParser(20);
  pg.types.setTypeParser(20, BigInt);
  later({ close: () => pg.types.setTypeParser(20, int8) });
  const { locks } = await boot({ url });
  const tokens = [];
  for (let turn = 0; turn < 30; turn++) {
    tokens.push(await locks.withLock('key', '5s', (lock) => lock.fencingToken));
  }
  expect(tokens).toEqual(tokens.map((_, index) => tokens[0] + index));
  expect(Math.abs((await locks.ping()).clockOffset)).toBeLessThan(500);
});

test('a TTL of days is as long in a time zone whose clocks change', async () => {
  const url = await emptyDatabase();
  // Summer time begins tomorrow or the day after.
  const today = Math.floor((Date.now() - Date.UTC(new Date().getUTCFullYear(), 0, 1)) / 86_400_000);
  await sql(
    url,
    `ALTER DATABASE test_${count} SET TimeZone = 'AAA0BBB,${(today + 2) % 365},${(today + 100) % 365}'`,
  );
  const { locks } = await boot({ url });
  await locks.acquire('key', 200, { renew: false });
  await locks.acquire('key', '5d');
  expect((await locks.list())[0].expiresIn).toBeGreaterThan(5 * 86_400_000 - 60_000);
});

test('in a LATIN1 database any text is a key, and what the encoding has is stored as it is', async () => {
  const url = await latin1();
  const { locks } = await boot({ url, instanceId: 'żółw' });
  await locks.acquire('café', '1m');
  expect(await sql(url, 'SELECT resource FROM locks')).toEqual([{ resource: 'lock/lock:café' }]);
  const text = fc.string({
    minLength: 1,
    unit: fc.constantFrom('a', 'é', 'ż', '🔒', '\x7f', '"', '\\', 'QQ'),
  });
  await fc.assert(
    fc.asyncProperty(fc.uniqueArray(text, { maxLength: 8 }), async (keys) => {
      const held = await Promise.all(keys.map((key) => locks.tryAcquire(key, '1m')));
      expect((await locks.list()).map(({ key, holder }) => `${holder} ${key}`)).toEqual(
        ['café', ...keys].sort((a, b) => (a < b ? -1 : 1)).map((key) => `żółw ${key}`),
      );
      expect(await Promise.all(held.map((lock) => lock.release()))).not.toContain(false);
    }),
    { seed: 13, numRuns: 50 },
  );
});

test('in a LATIN1 database a job reports an error in any script, and goes on', async () => {
  const { jobs } = await boot({ url: await latin1() });
  await ticksOf(jobs, { key: '請求', handler: () => Promise.reject(new Error('płatność 💥')) });
  await until(
    async () => (await jobs.history('請求')).filter(({ error }) => error === 'płatność 💥').length > 1,
  );
  expect(await jobs.keys()).toEqual(['請求']);
});

test('a request that the server rejects fails alone, causes no unguarded run and stops no job', async () => {
  const url = await emptyDatabase();
  const { locks, jobs, said } = await boot({ url, locksOnStoreDown: 'run' });
  await sql(
    url,
    "ALTER TABLE locks ADD CHECK (resource NOT LIKE '%bad'); ALTER TABLE locks_history ADD CHECK (entry NOT LIKE '%bad%')",
  );
  const results = await Promise.all(
    ['a', 'bad', 'b', 'c'].map((key) =>
      locks.tryAcquire(key, '5s').then(
        (lock) => lock.guarded,
        (error) => error.reason,
      ),
    ),
  );
  expect(results).toEqual([true, 'rejected', true, true]);
  await ticksOf(jobs, { handler: () => Promise.reject(new Error('bad')) });
  await until(
    async () => (await jobs.history('job')).filter(({ outcome }) => outcome === 'failed').length > 1,
  );
  expect(said('error')).toContainEqual(expect.stringContaining('rejected a history entry'));
  expect(locks.status().state).toBe('up');
});

test('?schema= keeps two environments apart, and the boot names parameters without effect', async () => {
  const url = await emptyDatabase();
  const production = await boot({ url: `${url}?schema=public` });
  const staging = await boot({ url: `${url}?schema=My-Staging&pool_timeout=5&connection_limit=1` });
  expect(staging.said('warn')).toEqual([expect.stringContaining('no effect here: "pool_timeout"')]);
  for (const { locks } of [production, staging]) expect(await locks.tryAcquire('key', '1m')).not.toBeNull();
  expect(await sql(url, 'SELECT FROM "My-Staging".locks')).toHaveLength(1);
});

test('?schema= does not walk away from what version 0.1.0 stored', async () => {
  const url = await emptyDatabase();
  await (await boot({ url })).app.close();
  await sql(url, "DELETE FROM locks_meta WHERE prefix LIKE '%/%'");
  const withSchema = { url: `${url}?schema=shop` };
  await expect(boot(withSchema)).rejects.toThrow('Set LOCK_SCHEMA');
  const kept = await boot({ ...withSchema, schema: 'public' });
  expect(kept.locks.status().state).toBe('up');
  await expect(boot(withSchema)).rejects.toThrow('Set LOCK_SCHEMA');
});

test("the app's own table named locks fails the boot and is left alone", async () => {
  const url = await emptyDatabase();
  await sql(
    url,
    "CREATE TABLE locks (id int, resource text, expires_at timestamptz); INSERT INTO locks VALUES (1, 'door', '2020-01-01')",
  );
  await expect(boot({ url })).rejects.toThrow('LOCK_TABLE');
  expect((await boot({ url, table: 'cron_locks' })).locks.status().state).toBe('up');
  expect(await sql(url, 'SELECT id FROM locks')).toEqual([{ id: 1 }]);
});

test('a lease is kept while the app exhausts the pool that it passed in, whose set-up is followed', async () => {
  const url = await emptyDatabase();
  await sql(url, 'CREATE SCHEMA shop');
  const pool = new pg.Pool({ connectionString: url, max: 1 });
  pool.on('connect', (client) => void client.query('SET search_path = shop'));
  const busy = await pool.connect();
  later({ close: () => pool.end() });
  later({ close: () => busy.release() });
  const lock = await (await boot({ pool })).locks.acquire('key', '2s');
  await sleep(2500);
  lock.assertHeld();
  expect(await sql(url, 'SELECT FROM shop.locks')).toHaveLength(1);
});

test('of several hosts, the first that answers and takes writes is used', async () => {
  const standby = later(await PostgresServer.start({ standbyOf: server.port }));
  const hosts = [await freePort(), standby.port, server.port].map((port) => `127.0.0.1:${port}`).join();
  const { locks, said } = await boot({
    url: `postgres://postgres@${hosts}/postgres?target_session_attrs=read-write`,
  });
  expect(await locks.tryAcquire('key', '1s')).toMatchObject({ guarded: true });
  expect(said('warn')).toEqual([expect.stringContaining('1 asynchronous replicas')]);
});

test('a row that another session keeps locked costs only its own lease', async () => {
  const url = await emptyDatabase();
  const { locks } = await boot({ url });
  const [stuck, ...others] = await Promise.all(
    ['stuck', 'a', 'b', 'c'].map((key) => locks.acquire(key, '3s')),
  );
  const operator = new pg.Client(url);
  await operator.connect();
  later({ close: () => operator.end() });
  await operator.query("BEGIN; DELETE FROM locks WHERE resource = 'lock/lock:stuck'");
  await until(() => stuck.signal.aborted);
  await sleep(300);
  for (const lock of others) lock.assertHeld();
  await expect(locks.tryAcquire('stuck', '3s')).rejects.toMatchObject({ reason: 'contended' });
});
