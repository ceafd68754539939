import type { Settings } from '../../config/settings.js';
import { LockStoreUnavailableError } from '../../errors.js';
import { quote } from '../../util/text.js';
import { refused, toStoreError } from '../client/failure.js';
import { logCreated } from '../drivers/row-table.js';
import type { PostgresConnection } from './postgres-connection.js';
import { createTablesSql, tableNames, tableOptionsOf } from './schema.js';

const LOCK_COLUMNS = 'resource,locked_by,locked_at,expires_at';

const COLUMNS = `
  -- $1 a table. Null if there is none.
  SELECT string_agg(attname, ',' ORDER BY attnum) AS columns
  FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped`;

async function columnsOf(connection: PostgresConnection, table: string): Promise<string | null> {
  const [{ columns }] = await connection.query<{ columns: string | null }>(COLUMNS, [table]);
  return columns;
}

/** Before anything is written to it or swept from it. */
export async function refuseForeignTable(connection: PostgresConnection, settings: Settings): Promise<void> {
  const { locks } = tableNames(tableOptionsOf(settings));
  const columns = await columnsOf(connection, locks);
  if (columns === null || columns.startsWith(LOCK_COLUMNS)) return;
  throw refused(`it already has a table ${locks} that is not this library's. Set LOCK_TABLE to another name`);
}

/** Only when they are missing: without the CREATE right even IF NOT EXISTS fails. */
export async function createTables(connection: PostgresConnection, settings: Settings): Promise<void> {
  await refuseToLeaveData(connection, settings);
  await connection.query(createTablesSql(tableOptionsOf(settings))).catch((error: unknown) => {
    const { reason, detail } = toStoreError(error);
    throw new LockStoreUnavailableError(
      reason,
      `its tables are missing and cannot be created (${detail}); \`npx exclusive-cron schema\` prints the SQL`,
    );
  });
  logCreated(`the tables ${tableNames(tableOptionsOf(settings)).locks} and those beside it`);
}

/** Version 0.1.0 ignored `?schema=`. Starting afresh in that schema would lose its data, and run ticks twice beside it. */
async function refuseToLeaveData(connection: PostgresConnection, settings: Settings): Promise<void> {
  const { schema, table } = tableOptionsOf(settings);
  const { meta } = tableNames({ table });
  if (settings.schema || !schema || (await columnsOf(connection, meta)) === null) return;
  const [old] = await connection.query<{ schema: string }>(
    `SELECT current_schema() AS schema FROM ${meta}
     WHERE prefix = $1 || '/adopted' OR (prefix = $1 AND NOT EXISTS (SELECT FROM ${meta} WHERE prefix = $1 || '/seal'))`,
    [settings.prefix],
  );
  if (!old || old.schema === schema) return;
  throw refused(
    `the URL names the schema ${quote(schema)}, which version 0.1.0 ignored, and that version's data is in ${quote(old.schema)}. Set LOCK_SCHEMA to the one that this app is to use`,
  );
}

const RESTORE_SESSIONS =
  "SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pg_restore'";

/** Tables or rows that are made during a restore make it fail, and with it the restore of the app's own data. */
export async function refuseDuringRestore(connection: PostgresConnection): Promise<void> {
  const sessions = await connection.query(RESTORE_SESSIONS, []).catch(() => []);
  if (sessions.length > 0) throw new Error('pg_restore is at work in the database');
}
