import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { commitOnce } from 'nestjs-exclusive-cron';
import pg from 'pg';
import { PostgresServer, sql } from '../../libs/dev-servers/src/index.js';
import { commitCases, outcomeOf, runOf } from '../support/commit-cases.js';
import { boot, later } from '../support/fixtures.js';
import { until } from '../support/until.js';

let server;
let databases = 0;
beforeAll(async () => void (server = await PostgresServer.start()));
afterAll(() => server.stop());

async function open() {
  const url = await server.createDatabase(`test${databases++}`);
  await sql(url, 'CREATE TABLE effects (at serial)');
  const pool = new pg.Pool({ connectionString: url });
  later({ close: () => pool.end() });
  const rows = async (table) => (await sql(url, `SELECT FROM ${table}`)).length;
  async function attempt(...args) {
    const client = await pool.connect();
    await client.query('BEGIN; INSERT INTO effects DEFAULT VALUES');
    const outcome = await outcomeOf(commitOnce((text, values) => client.query(text, values), ...args));
    await client.query('INSERT INTO effects DEFAULT VALUES').catch(() => {});
    await client.query('COMMIT');
    client.release();
    return outcome;
  }
  return {
    url,
    attempt,
    outside: (run) => commitOnce((text) => pool.query(text), run),
    effects: () => rows('effects'),
    marks: () => rows('exclusive_cron_commits'),
  };
}

commitCases(open);

test("a job's marks go to its app's prefix and schema, with those from before, and every creation is logged", async () => {
  const { url, attempt } = await open();
  const earlier = runOf(1, 0, { key: 'job', commitScope: { prefix: 'shop' } });
  await attempt(earlier);
  const { jobs, said } = await boot({ url: 'memory:', prefix: 'shop', commitSchema: 'marks' });
  const outcomes = [];
  async function handler(run) {
    outcomes.push([await attempt({ ...run }), await attempt({ ...run, scheduledAt: earlier.scheduledAt })]);
  }
  await jobs.register({ key: 'job', ttl: '5s', every: '1h', handler });
  await jobs.trigger('job');
  await until(() => outcomes.length === 1);
  await sql(url, 'DROP SCHEMA marks CASCADE');
  await jobs.trigger('job');
  await until(() => outcomes.length === 2);
  expect(outcomes).toEqual(Array(2).fill(['committed', 'already-committed']));
  expect(said('warn').filter((line) => line.includes('creating the tables "marks".'))).toHaveLength(2);
});
