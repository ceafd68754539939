import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { MongoClient } from 'mongodb';
import mysql from 'mysql2/promise';
import { commitOnce } from 'nestjs-exclusive-cron';
import { MysqlServer, startReplicaSet } from '../../libs/dev-servers/src/index.js';
import { mysqlLedgerSql } from '../../libs/lock/src/jobs/commit/mysql-ledger.js';
import { commitCases, outcomeOf, runOf } from '../support/commit-cases.js';
import { boot, later } from '../support/fixtures.js';

let databases = 0;

describe.each([
  ['mysql', 'REPEATABLE-READ', '', 'query'],
  ['mysql', 'READ-UNCOMMITTED', 'TRADITIONAL', 'execute'],
  ['mariadb', 'READ-COMMITTED', 'ANSI,NO_BACKSLASH_ESCAPES', 'query'],
])('on %s under %s, in the mode [%s], through %s', (program, level, mode, method) => {
  let server;
  const args = [`--transaction-isolation=${level}`, `--sql-mode=${mode}`, '--default-time-zone=-09:30'];
  beforeAll(async () => void (server = await MysqlServer.start({ program, args })));
  afterAll(() => server.stop());

  async function open(tables = mysqlLedgerSql()) {
    const pool = mysql.createPool({
      uri: await server.createDatabase(`test${databases++}`),
      multipleStatements: true,
    });
    later({ close: () => pool.end() });
    await pool.query(`CREATE TABLE effects (id SERIAL); ${tables}`);
    const rows = async (table) => (await pool.query(`SELECT 1 FROM ${table}`))[0].length;
    async function attempt(...given) {
      const connection = await pool.getConnection();
      // The read fixes a snapshot that is older than what the others commit.
      await connection.query('BEGIN; SELECT 1 FROM effects; INSERT INTO effects VALUES ()');
      const outcome = await outcomeOf(commitOnce((text) => connection[method](text), ...given));
      await connection.query('INSERT INTO effects VALUES ()').catch(() => {});
      await (outcome === 'committed' ? connection.commit() : connection.rollback());
      connection.release();
      return outcome;
    }
    return {
      attempt,
      outside: (run) => commitOnce((text) => pool[method](text), run),
      effects: () => rows('effects'),
      marks: () => rows('exclusive_cron_commits'),
    };
  }

  commitCases(open);

  test('says how to create its tables, which can have a database of their own', async () => {
    const { attempt } = await open(`CREATE DATABASE marks; ${mysqlLedgerSql('marks')}`);
    expect((await attempt(runOf(1, 1))).message).toContain('exclusive-cron schema mysql');
    expect(await attempt(runOf(1, 1, { commitScope: { prefix: 'lock', schema: 'marks' } }))).toBe(
      'committed',
    );
  });
});

describe('on MongoDB', () => {
  let set;
  beforeAll(async () => void (set = await startReplicaSet(1)));
  afterAll(() => set.stop());

  async function open() {
    const client = later(new MongoClient(set.url));
    const db = client.db(`test${databases++}`);
    const effects = await db.createCollection('effects');
    async function attempt(...given) {
      const session = client.startSession();
      session.startTransaction({ readConcern: { level: 'snapshot' } });
      await effects.insertOne({}, { session });
      let outcome = await outcomeOf(commitOnce({ db, session }, ...given));
      await effects.insertOne({}, { session }).catch(() => {});
      await session.commitTransaction().catch((error) => outcome === 'committed' && (outcome = error));
      await session.endSession();
      return outcome.hasErrorLabel?.('TransientTransactionError') ? attempt(...given) : outcome;
    }
    return {
      attempt,
      outside: (run) => client.withSession((session) => commitOnce({ db, session }, run)),
      effects: () => effects.countDocuments(),
      marks: () => db.collection('exclusive_cron_commits').countDocuments(),
    };
  }

  commitCases(open);

  test('a refusal that is swallowed inside withTransaction commits nothing, and is not tried for long', async () => {
    const client = later(new MongoClient(set.url));
    const db = client.db('swallowed');
    let tries = 0;
    const careless = async (session) => {
      tries++;
      await commitOnce({ db, session }, runOf(1, 1)).catch(() => {});
      await db.collection('effects').insertOne({}, { session });
    };
    const attempt = () => outcomeOf(client.withSession((session) => session.withTransaction(careless)));
    expect([await attempt(), await attempt()]).toEqual([
      'committed',
      expect.objectContaining({ name: 'MongoExpiredSessionError' }),
    ]);
    expect([tries, await db.collection('effects').countDocuments()]).toEqual([3, 1]);
  });

  test('logs that it creates its collections', async () => {
    const [{ attempt }, { said }] = [await open(), await boot({ url: 'memory:' })];
    for (const key of ['one', 'two']) await attempt(runOf(1, 1, { key }));
    expect(said('warn')).toEqual([expect.stringContaining('creating the collections')]);
  });
});
