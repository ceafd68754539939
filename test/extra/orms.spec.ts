import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { execFile } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { promisify } from 'node:util';
import { MysqlServer, PostgresServer, startReplicaSet } from '../../libs/dev-servers/src/index.js';
import { compileExamples } from '../support/examples.js';

const page = readFileSync('docs/commit-once.md', 'utf8');
const recipeOf = (name) => new RegExp(`^\\| ${name} .*\`(commitOnce.*)\``, 'm').exec(page)[1];
const run = promisify(execFile);
const ONCE = 'rolled back,committed,already-committed';

const servers = {};
let databases = 0;
beforeAll(async () => {
  [servers.postgres, servers.mysql, servers.mongodb] = await Promise.all([
    PostgresServer.start(),
    MysqlServer.start(),
    startReplicaSet(1),
  ]);
  const { stdout } = await run(process.execPath, ['libs/lock/dist/esm/ops/cli/main.js', 'schema', 'mysql']);
  await servers.mysql.query(stdout);
}, 120_000);
afterAll(() => Promise.all(Object.values(servers).map((server) => server.stop())));

async function outcomesOf(name, url, more = {}) {
  const task = JSON.stringify({ name, url, recipe: recipeOf(name), ...more });
  return (await run(process.execPath, ['dist/test/support/orm-main.js', task])).stdout.trim();
}

test.each([
  ['pg', 'postgres'],
  ['mysql2', 'mysql'],
  ...['TypeORM', 'Prisma', 'Drizzle', 'Kysely', 'MikroORM'].flatMap((name) => [
    [name, 'postgres'],
    [name, 'mysql'],
  ]),
  ['mongodb', 'mongodb'],
  ['Mongoose', 'mongodb'],
])('the recipe for %s commits once on %s, and a rollback frees the tick', async (name, database) => {
  expect(await outcomesOf(name, servers[database].url)).toBe(ONCE);
});

test('the recipes compile', () => {
  const types = {
    pg: "import('pg').PoolClient",
    mysql2: "import('mysql2/promise').PoolConnection",
    TypeORM: "import('typeorm').EntityManager",
    Drizzle: "import('drizzle-orm/node-postgres').NodePgDatabase",
    Kysely: "import('kysely').Transaction<object>",
    MikroORM: "import('@mikro-orm/postgresql').EntityManager",
    mongodb: "import('mongodb').ClientSession",
    Mongoose: "import('mongoose').ClientSession",
  };
  const names = `import { sql } from 'kysely';
    declare const db: import('mongodb').Db;
    declare const connection: import('mongoose').Connection;
    declare const mysqlPool: import('mysql2/promise').Pool;
    declare const client: import('mongodb').MongoClient;
    for (const mongo of [client, db, connection]) LockModule.forRoot({ mongo });
    for (const one of [pool, mysqlPool, mysqlPool.pool]) LockModule.forRoot({ pool: one });`;
  const calls = Object.entries(types).map(([name, type]) => `(tx: ${type}) => ${recipeOf(name)};`);
  writeFileSync('dist/recipes.md', ['```ts', names, ...calls, '```'].join('\n'));
  expect(compileExamples(['dist/recipes.md'], 'recipes')).toMatchObject({ errors: '', status: 0 });
});

test.each([
  ['MikroORM', "schemaGenerator: { ignoreSchema: ['exclusive_cron'] }", 'exclusive_cron'],
  ['MikroORM', 'schemaGenerator: { skipTables: [/^exclusive_cron_/, /^locks/] }', undefined],
  ['Drizzle', ' ', 'exclusive_cron'],
  ['Drizzle', "tablesFilter: ['!exclusive_cron_*', '!locks*']", undefined],
  ['TypeORM', ' ', undefined],
])(
  "%s's schema update keeps the marks, with the setting {%s} and the schema %s",
  async (name, updateWith, schema) => {
    expect(page).toContain(updateWith);
    const url = await servers.postgres.createDatabase(`test${databases++}`);
    expect(await outcomesOf(name, url, { updateWith, schema })).toBe(ONCE);
  },
);

test.each(['MikroORM', 'Drizzle'])('without a setting, %s drops them', async (name) => {
  const url = await servers.postgres.createDatabase(`test${databases++}`);
  expect(await outcomesOf(name, url, { updateWith: ' ' })).toBe('rolled back,committed,committed');
});
