import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { inspect } from 'node:util';
import { MongoClient } from 'mongodb';
import mongoose from 'mongoose';
import mysql from 'mysql2/promise';
import {
  createCertificate,
  MongoServer,
  MysqlServer,
  startReplicaSet,
  withMongo,
} from '../../libs/dev-servers/src/index.js';
import { resolveSettings } from '../../libs/lock/src/config/settings.js';
import { boot, granted, later, ticksOf } from '../support/fixtures.js';
import { Link } from '../support/proxy.js';
import { sleep, until } from '../support/until.js';

const cli = (url, ...args) =>
  execFileSync(process.execPath, ['libs/lock/dist/esm/ops/cli/main.js', ...args], {
    env: { ...process.env, LOCK_URL: url },
    encoding: 'utf8',
  });

async function expectBootError(options, cause) {
  const error = await boot(options).then(
    () => 'it booted',
    (thrown) => thrown,
  );
  expect(error).toMatchObject({ code: 'LOCK_CONFIG', message: expect.stringMatching(cause) });
  expect(inspect(error, { depth: 20 })).not.toContain('hunter2');
}

/** What both do on a link that goes silent. */
function silentLinkCases(target) {
  test('silent connections are replaced, and a held lock outlasts them', async () => {
    const link = later(await Link.to(target().port));
    const { locks } = await boot({ url: link.through(target().url), storeTimeout: 1000 });
    const lock = await locks.acquire('held', '6s');
    link.silence();
    await sleep(6500);
    expect([lock.signal.aborted, locks.status().state, await lock.release()]).toEqual([false, 'up', true]);
  });

  test('a closed app exits although its server is silent', async () => {
    const link = later(await Link.to(target().port));
    const program = `
      import { NestFactory } from '@nestjs/core';
      import { once } from 'node:events';
      import { LockModule } from 'nestjs-exclusive-cron';
      const options = { url: ${JSON.stringify(link.through(target().url))}, storeTimeout: 500 };
      const app = await NestFactory.createApplicationContext(LockModule.forRoot(options), { logger: false });
      console.log('up');
      await once(process.stdin.resume(), 'end');
      await app.close();`;
    const child = spawn(process.execPath, ['--input-type=module', '-e', program]);
    later({ close: () => child.kill('SIGKILL') });
    await once(child.stdout, 'data');
    link.hold('up', 'down');
    child.stdin.end();
    expect(await Promise.race([once(child, 'exit'), sleep(8000)])).toEqual([0, null]);
  });
}

describe('MySQL', () => {
  let server, certificate;
  beforeAll(async () => {
    certificate = await createCertificate();
    writeFileSync(`${certificate.path}.key`, certificate.key);
    server = await MysqlServer.start({
      args: [`--ssl-cert=${certificate.path}`, `--ssl-key=${certificate.path}.key`],
    });
  });
  afterAll(() => server.stop().then(() => certificate.remove()));
  const as = (login, url = server.url) => url.replace('root', login);

  silentLinkCases(() => server);

  test('wrong settings fail the boot and name the cause', async () => {
    await server.query(
      "CREATE USER plain IDENTIFIED BY 'p@ss'; GRANT SELECT ON app.* TO plain; CREATE TABLE taken_store (id INT)",
    );
    await expectBootError({ url: as('plain:p%40ss') }, /ssl-mode=REQUIRED/);
    await expectBootError({ url: `${as('root:hunter2')}?ssl-mode=REQUIRED` }, /Access denied/);
    await expectBootError({ url: server.url.replace(/app$/, 'nowhere') }, /Unknown database/);
    await expectBootError(
      { url: `${as('plain:p%40ss')}?allowPublicKeyRetrieval=true`, table: 'other' },
      /cannot be created.*exclusive-cron schema/,
    );
    await expectBootError({ url: server.url, table: 'taken' }, /LOCK_TABLE/);
    await expectBootError({ url: `${server.url}?ssl-mode=VERIFY_CA` }, /certificate.*ssl-ca/);
  });

  test('the table of `schema` serves a user who may not create it, over TLS, and doctor knows the server', async () => {
    const url = await server.createDatabase('migrated');
    await server.query(`USE migrated; ${cli(url, 'schema')}
      CREATE USER secure IDENTIFIED BY 'hunter2' REQUIRE SSL; GRANT SELECT, INSERT, UPDATE, DELETE ON migrated.* TO secure`);
    const secure = `${as('secure:hunter2', url)}?ssl-mode=VERIFY_CA&ssl-ca=${certificate.path}&charset=latin1`;
    const { locks, said } = await boot({ url: secure });
    expect(await locks.tryAcquire('key', '5s')).not.toBeNull();
    expect(said('warn')).toEqual([expect.stringContaining('no effect here: "charset"')]);
    expect(cli(secure.replace(/&charset.*/, ''), 'doctor')).toMatch(/MySQL \d.*durable commits/s);
  });

  test('a lock is kept while the app has exhausted the pool that it passed', async () => {
    const pool = mysql.createPool({ uri: server.url, connectionLimit: 1 });
    const taken = await pool.getConnection();
    later({ close: () => Promise.resolve(taken.release()).then(() => pool.end()) });
    const { locks, said } = await boot({ pool, table: 'pooled' });
    expect(await locks.withLock('key', '1s', (lock) => sleep(2000).then(() => lock.signal.aborted))).toBe(
      false,
    );
    expect(said('log')).toContainEqual(expect.stringContaining('Created the table `pooled_store`'));
  });

  test('every connection names the server alike, until it restarts', async () => {
    const { said } = await boot({ url: server.url, table: 'restarted' });
    for (let count = 0; count < 5; count++) await sleep(230).then(() => cli(`${server.url}`, 'locks'));
    const serverOf = async (table) =>
      JSON.parse(
        (await server.query(`SELECT value FROM ${table}_store WHERE name = 'lock/epoch/state'`))[0].value,
      ).server;
    const before = await serverOf('restarted');
    expect([await serverOf('locks'), said('warn')]).toEqual([before, []]);
    await server.restart();
    await until(async () => (await serverOf('restarted')) !== before);
  });

  test('a row that another session keeps locked costs no other lock', async () => {
    const { locks } = await boot({ url: server.url, table: 'shared' });
    const held = await Promise.all(
      Array.from({ length: 20 }, (_, index) => locks.acquire(`key-${index}`, '4s')),
    );
    const other = await mysql.createConnection(server.url);
    later({ close: () => other.end() });
    await other.query('BEGIN');
    await other.query("SELECT 1 FROM shared_store WHERE name = 'lock/lease/lock:key-7' FOR UPDATE");
    await sleep(6000);
    expect(held.filter(({ signal }) => signal.aborted).map(({ key }) => key)).toEqual(['key-7']);
  });

  test('a login that a restart would break, and a sweep that is denied, are logged', async () => {
    await server.query(
      "CREATE USER cached IDENTIFIED BY 'hunter2'; GRANT CREATE, SELECT, INSERT, UPDATE ON app.* TO cached",
    );
    const url = as('cached:hunter2');
    await (await boot({ url: `${url}?ssl-mode=REQUIRED`, table: 'unswept' })).app.close();
    await server.query("INSERT INTO unswept_store VALUES ('old/lease/1', '1', '{}', 1)");
    const { said } = await boot({ url, table: 'unswept' });
    expect(said('warn')).toEqual([expect.stringContaining('will fail after the server restarts')]);
    await until(() => said('error').some((line) => line.includes('Expired rows cannot be deleted')));
  });

  test('a read-only server is down, and up again once it takes writes', async () => {
    const { locks } = await boot({ url: server.url });
    await server.query('SET GLOBAL super_read_only = ON');
    await until(() =>
      locks.tryAcquire(`${Math.random()}`, '1s').then(
        () => false,
        () => /read.only/.test(locks.status().error),
      ),
    );
    await server.query('SET GLOBAL read_only = OFF');
    expect(await granted(locks, 'writable')).toMatchObject({ guarded: true });
  });

  test('expired rows are swept, however many', async () => {
    await boot({ url: server.url, table: 'swept' });
    await server.query(`SET cte_max_recursion_depth = 3000; INSERT INTO swept_store
      WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2500) SELECT CONCAT('old/lease/', i), i, '{}', i FROM n`);
    const left = () => server.query("SELECT 1 FROM swept_store WHERE name LIKE 'old/%'");
    await until(async () => (await left()).length < 2500, 10_000);
    await sleep(2000);
    expect(await left()).toEqual([]);
  });
});

describe('MongoDB', () => {
  let server, root;
  beforeAll(async () => {
    server = await MongoServer.start({ args: ['--auth'] });
    await server.command({ createUser: 'root', pwd: 'p@ss', roles: ['root'] });
    root = `${server.url.replace('//', '//root:p%40ss@')}?authSource=admin`;
  });
  afterAll(() => server.stop());

  silentLinkCases(() => ({ port: server.port, url: root }));

  test('wrong settings fail the boot and name the cause', async () => {
    await withMongo(root, (db) =>
      db.createCollection('taken_store', { collation: { locale: 'en', strength: 1 } }),
    );
    await expectBootError({ url: root.replace('p%40ss', 'hunter2') }, /Authentication failed/);
    await expectBootError({ url: server.url }, /requires authentication/);
    const opening = later(mongoose.createConnection(root, { dbName: 'other' }));
    expect(() => resolveSettings({ mongo: opening })).toThrow('asPromise');
    await opening.asPromise();
    await expectBootError({ url: root, table: 'taken' }, /collation.*LOCK_TABLE/);
    await expectBootError({ url: 'mongodb://root:hunter2@/app' }, /MongoDB settings/);
    await expectBootError({ url: `${root}&nonsense=1` }, /option/);
  });

  test("the app's client is copied with its credentials, and doctor knows the server", async () => {
    const options = { auth: { username: 'root', password: 'p@ss' }, authSource: 'admin', maxPoolSize: 1 };
    const client = later(new MongoClient(server.url, options));
    const { locks, said } = await boot({ mongo: client.db('chosen') });
    await locks.acquire('key', '5s');
    expect(
      await client.db('chosen').collection('locks_store').findOne({ _id: 'lock/lease/lock:key' }),
    ).not.toBeNull();
    expect(said('log')).toContainEqual(expect.stringContaining('Created the collection "locks_store"'));
    expect(cli(root, 'doctor')).toMatch(/MongoDB \d.*standalone/s);
  });

  test('expired rows are swept, however many', async () => {
    await boot({ url: root, table: 'swept' });
    const rows = later(new MongoClient(root)).db().collection('swept_store');
    await rows.insertMany(
      Array.from({ length: 2500 }, (_, at) => ({ _id: `old/lease/${at}`, expiresAt: at })),
    );
    const left = () => rows.countDocuments({ _id: /^old/ });
    await until(async () => (await left()) < 2500, 10_000);
    await sleep(2000);
    expect(await left()).toBe(0);
  });

  test('a lock, a pause and the ticks outlast the death of the primary', async () => {
    const set = later(await startReplicaSet());
    const url = `${set.url}&w=1&readPreference=secondary&maxStalenessSeconds=90`;
    const [a, b] = [await boot({ url }), await boot({ url })];
    const ticks = [await ticksOf(a.jobs), await ticksOf(b.jobs)];
    await ticksOf(a.jobs, { key: 'paused' });
    await a.jobs.pause('paused');
    const lock = await a.locks.acquire('held', '40s');
    await (await set.primary()).kill();
    const killedAt = Date.now();
    await until(() => ticks.flat().some((tick) => tick > killedAt + 500), 30_000);
    await granted(b.locks, 'free');
    expect(await b.locks.tryAcquire('held', '5s')).toBeNull();
    expect(lock.signal.aborted).toBe(false);
    expect((await b.jobs.list()).find(({ key }) => key === 'paused').paused).toBe(true);
    expect(new Set(ticks.flat()).size).toBe(ticks.flat().length);
  });
});
