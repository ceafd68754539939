import { LockConfigError } from '../../errors.js';
import { quote } from '../../util/text.js';

/**
 * Runs SQL in the caller's open transaction, and gives rows, `{ rows }` or `[rows, fields]`. The SQL has no
 * placeholders, so `parameters` is always empty.
 */
export type Query = (sql: string, parameters: never[]) => PromiseLike<unknown>;

/** Each row as its values, because an ORM may rename columns. */
export async function rowsOf<Row extends unknown[] = unknown[]>(query: Query, sql: string): Promise<Row[]> {
  const result = await query(sql, []);
  const rows: unknown = Array.isArray(result)
    ? Array.isArray(result[0])
      ? result[0]
      : result
    : Object(result).rows;
  if (Array.isArray(rows)) return rows.map((row: object) => Object.values(row) as Row);
  throw new LockConfigError(
    `The query function given to commitOnce must return rows or { rows }, not ${quote(result)}`,
  );
}

/** Outside one the mark would commit by itself, and a crash after it would lose the effect for good. */
export const notInTransaction = (): LockConfigError =>
  new LockConfigError('commitOnce must be called inside a transaction, with a query function bound to it');
