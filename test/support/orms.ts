import { execFileSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import mysql from 'mysql2';
import pg from 'pg';

const isMysql = (url) => url.startsWith('mysql');
const poolOf = (url) => (isMysql(url) ? mysql.createPool(url) : new pg.Pool({ connectionString: url }));

const byHand = (client) => async (body) => {
  await client.query('BEGIN');
  await body(client).catch((error) => client.query('ROLLBACK').then(() => Promise.reject(error)));
  await client.query('COMMIT');
};

function generatePrismaClient(provider) {
  const folder = resolve('dist/prisma', provider);
  mkdirSync(folder, { recursive: true });
  writeFileSync(
    `${folder}/schema.prisma`,
    `generator client {\n provider = "prisma-client-js"\n output = "./client"\n}\ndatasource db {\n provider = "${provider}"\n}\n`,
  );
  // Generating needs no engine, and with these two it looks for none and calls nobody.
  const env = { ...process.env, PRISMA_SCHEMA_ENGINE_BINARY: process.execPath, CHECKPOINT_DISABLE: '1' };
  execFileSync('node_modules/.bin/prisma', ['generate', '--schema', `${folder}/schema.prisma`], { env });
  return import(`${folder}/client/index.js`);
}

/** Each opens its library on a URL. It gives `transaction(body)`, and the names that its recipe uses besides `tx`. Some nest the transaction, or change how rows look. */
export const ORMS = {
  async pg(url) {
    const client = new pg.Client(url);
    await client.connect();
    return { transaction: byHand(client) };
  },

  mysql2: async (url) => ({
    transaction: byHand(mysql.createConnection({ uri: url, rowsAsArray: true }).promise()),
  }),

  async TypeORM(url) {
    const { DataSource } = await import('typeorm');
    const source = await new DataSource({ type: isMysql(url) ? 'mysql' : 'postgres', url }).initialize();
    return {
      transaction: (body) => source.transaction((outer) => outer.transaction(body)),
      updateSchema: () => source.synchronize(),
    };
  },

  async Prisma(url) {
    const { PrismaClient } = await generatePrismaClient(isMysql(url) ? 'mysql' : 'postgresql');
    const adapter = isMysql(url)
      ? new (await import('@prisma/adapter-mariadb')).PrismaMariaDb(url.replace('mysql:', 'mariadb:'))
      : new (await import('@prisma/adapter-pg')).PrismaPg({ connectionString: url });
    const prisma = new PrismaClient({ adapter });
    return { transaction: (body) => prisma.$transaction(body) };
  },

  async Drizzle(url) {
    const { drizzle } = await import(isMysql(url) ? 'drizzle-orm/mysql2' : 'drizzle-orm/node-postgres');
    const db = drizzle(url);
    function updateSchema(settings) {
      const folder = resolve('dist/drizzle');
      mkdirSync(folder, { recursive: true });
      writeFileSync(`${folder}/schema.js`, 'export {};');
      const config = {
        dialect: 'postgresql',
        schema: `${folder}/schema.js`,
        dbCredentials: { url },
        ...settings,
      };
      writeFileSync(`${folder}/config.js`, `export default ${JSON.stringify(config)};`);
      execFileSync('node_modules/.bin/drizzle-kit', ['push', '--force', '--config', `${folder}/config.js`]);
    }
    return { transaction: (body) => db.transaction((outer) => outer.transaction(body)), updateSchema };
  },

  async Kysely(url) {
    const { CamelCasePlugin, Kysely, MysqlDialect, PostgresDialect, sql } = await import('kysely');
    const db = new Kysely({
      plugins: [new CamelCasePlugin()],
      dialect: new (isMysql(url) ? MysqlDialect : PostgresDialect)({ pool: poolOf(url) }),
    });
    return { transaction: (body) => db.transaction().execute(body), sql };
  },

  async MikroORM(url) {
    const { MikroORM } = await import(isMysql(url) ? '@mikro-orm/mysql' : '@mikro-orm/postgresql');
    const open = (settings) =>
      MikroORM.init({ clientUrl: url, discovery: { warnWhenNoEntities: false }, ...settings });
    const { em } = await open();
    return {
      transaction: (body) => em.fork().transactional(body),
      updateSchema: async (settings) => (await open(settings)).schema.update(),
    };
  },

  async mongodb(url) {
    const client = new (await import('mongodb')).MongoClient(url);
    return {
      transaction: (body) => client.withSession((session) => session.withTransaction(body)),
      db: client.db(),
    };
  },

  async Mongoose(url) {
    const connection = await (await import('mongoose')).default.createConnection(url).asPromise();
    return { transaction: (body) => connection.transaction(body), connection };
  },
};
