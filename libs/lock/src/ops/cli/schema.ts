import { choice, validate } from '../../config/rules.js';
import { resolveSettings, type Settings } from '../../config/settings.js';
import { COMMITS, FENCES } from '../../jobs/commit/ledger.js';
import { mysqlLedgerSql } from '../../jobs/commit/mysql-ledger.js';
import { postgresLedgerSql } from '../../jobs/commit/postgres-ledger.js';
import { mysqlSchema, mysqlTableOf } from '../../stores/drivers/mysql/mysql-schema.js';
import { rowTableOf } from '../../stores/drivers/row-table.js';
import { schemaSql, tableOptionsOf } from '../../stores/postgres/schema.js';

const STORE = 'The lock store';
const LEDGER = 'commitOnce, in the database of your own data';

const createSchema = (name?: string) => (name ? `CREATE SCHEMA IF NOT EXISTS "${name}";\n` : '');
const createDatabase = (name?: string) => (name ? `CREATE DATABASE IF NOT EXISTS \`${name}\`;\n` : '');

const SCHEMAS = {
  postgres(settings: Settings) {
    const tables = tableOptionsOf(settings);
    return {
      store: `-- ${STORE}\n${createSchema(tables.schema)}${schemaSql(tables)}`,
      commitOnce: `-- ${LEDGER}\n${createSchema(settings.commitSchema)}${postgresLedgerSql(settings.commitSchema)}`,
    };
  },
  mysql: (settings: Settings) => ({
    store: `-- ${STORE}\n${createDatabase(settings.schema)}${mysqlSchema(mysqlTableOf(settings))}`,
    commitOnce: `-- ${LEDGER}\n${createDatabase(settings.commitSchema)}${mysqlLedgerSql(settings.commitSchema)}`,
  }),
  mongodb(settings: Settings) {
    const db = settings.schema ? `db.getSiblingDB('${settings.schema}')` : 'db';
    return {
      store: `// ${STORE}, for mongosh\n${db}.getCollection('${rowTableOf(settings)}').createIndex({ expiresAt: 1 });\n`,
      commitOnce: `// ${LEDGER}\ndb.createCollection('${FENCES}');\ndb.createCollection('${COMMITS}');\n`,
    };
  },
};

/** What a migration has to create. It needs no store, but `LOCK_URL` tells the database if none is named. */
export function schemaOf(database?: string): { store: string; commitOnce: string } {
  const settings = resolveSettings(process.env.LOCK_URL?.trim() ? {} : { url: 'memory:' });
  const { kind } = settings.target!;
  const fromUrl = kind === 'mysql' || kind === 'mongodb' ? kind : 'postgres';
  const name = validate(
    choice('postgres', 'mysql', 'mariadb', 'mongodb'),
    database ?? fromUrl,
    () => 'The database',
  );
  return SCHEMAS[name === 'mariadb' ? 'mysql' : name](settings);
}
