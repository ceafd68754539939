import { randomUUID } from 'node:crypto';
import { LockConfigError } from '../../errors.js';
import { mysqlText as text } from '../../util/sql-text.js';
import { messageOf } from '../../util/text.js';
import { COMMITS, DAYS_KEPT, digestOf, FENCES, type Ledger, type Mark, type Precedent } from './ledger.js';
import { notInTransaction, type Query, rowsOf } from './sql-query.js';

const NOW = "TIMESTAMPDIFF(SECOND, '1970-01-01', UTC_TIMESTAMP()) * 1000";
/** Each commit adds one mark, so this many are enough to catch up. */
const PRUNED_AT_ONCE = 100;

/** Settings allow only letters, digits and underscores in a database's name, so quoting it is safe. */
const tablesIn = (database?: string) => {
  const qualifier = database ? `\`${database}\`.` : '';
  return { fences: qualifier + FENCES, commits: qualifier + COMMITS };
};

export function mysqlLedgerSql(database?: string): string {
  const { fences, commits } = tablesIn(database);
  return `CREATE TABLE IF NOT EXISTS ${fences} (
  id            BINARY(32) PRIMARY KEY,
  prefix        VARBINARY(64) NOT NULL,
  job           VARBINARY(1536) NOT NULL,
  token         BIGINT NOT NULL,
  pruned_before BIGINT NOT NULL
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS ${commits} (
  fence  BINARY(32),
  tick   BIGINT,
  step   BINARY(32),
  writer BINARY(36) NOT NULL,
  PRIMARY KEY (fence, tick, step)
) ENGINE = InnoDB;
`;
}

/** It writes each row and then reads it with a lock, which gives the latest version under any isolation level. */
export class MysqlLedger implements Ledger {
  constructor(
    private readonly query: Query,
    private readonly database?: string,
  ) {}

  async write(mark: Mark): Promise<Precedent> {
    if (!(await this.isInTransaction())) throw notInTransaction();
    const { fences, commits } = tablesIn(this.database);
    const fence = `X'${digestOf(mark.prefix, mark.job)}'`;
    const step = `X'${digestOf(mark.step)}'`;
    const writer = text(randomUUID());
    const oldestKept = `LEAST(${mark.tick}, ${NOW}) - ${DAYS_KEPT * 86_400_000}`;

    await this.query(
      `INSERT INTO ${fences} VALUES (${fence}, ${text(mark.prefix)}, ${text(mark.job)}, ${mark.token}, ${oldestKept})
       ON DUPLICATE KEY UPDATE token = GREATEST(token, ${mark.token}), pruned_before = GREATEST(pruned_before, ${oldestKept})`,
      [],
    ).then(undefined, explainMissingTables);
    await this.query(
      `INSERT INTO ${commits} VALUES (${fence}, ${mark.tick}, ${step}, ${writer}) ON DUPLICATE KEY UPDATE tick = tick`,
      [],
    ).then(undefined, explainMissingTables);
    const [stored] = await rowsOf(
      this.query,
      `SELECT token, pruned_before, writer <> ${writer} AS committed FROM ${fences}, ${commits}
       WHERE id = ${fence} AND fence = ${fence} AND tick = ${mark.tick} AND step = ${step} FOR UPDATE`,
    );
    const [highestToken, prunedBefore, isOthersMark] = stored.map(Number);
    await this.prune(fence, prunedBefore);
    return { highestToken, wasCommitted: isOthersMark === 1, isTooOld: mark.tick < prunedBefore };
  }

  private async isInTransaction(): Promise<boolean> {
    // Prisma prepares every statement. The second way works there, but causes an error in every transaction.
    if (await this.failsWith(/prepared statement protocol/, 'SAVEPOINT exclusive_cron')) {
      return this.failsWith(/while a transaction is in progress/, 'SET TRANSACTION READ WRITE');
    }
    // Outside a transaction a savepoint is gone at once.
    return !(await this.failsWith(/does not exist/, 'RELEASE SAVEPOINT exclusive_cron'));
  }

  private async failsWith(cause: RegExp, sql: string): Promise<boolean> {
    try {
      await this.query(sql, []);
      return false;
    } catch (error) {
      if (cause.test(textOf(error))) return true;
      throw error;
    }
  }

  /** By whole keys: deleting a range would also lock the gap beside it, where another job may be inserting. */
  private async prune(fence: string, before: number): Promise<void> {
    const { commits } = tablesIn(this.database);
    const old = await rowsOf(
      this.query,
      `SELECT tick, HEX(step) AS step FROM ${commits} WHERE fence = ${fence} AND tick < ${before} LIMIT ${PRUNED_AT_ONCE}`,
    );
    if (old.length === 0) return;
    const keys = old.map(([tick, step]) => `(tick = ${Number(tick)} AND step = X'${String(step)}')`);
    await this.query(`DELETE FROM ${commits} WHERE fence = ${fence} AND (${keys.join(' OR ')})`, []);
  }
}

/** An ORM can wrap the server's error in one of its own. */
const textOf = (error: unknown) => `${messageOf(error)} ${messageOf((Object(error) as Error).cause)}`;

function explainMissingTables(error: unknown): never {
  if (!/Table .* doesn't exist|Unknown database/.test(textOf(error))) throw error;
  throw new LockConfigError(
    "The tables of commitOnce are missing, and MySQL cannot create them inside a transaction. `npx exclusive-cron schema mysql` prints them for a migration. If they were there before, keep your ORM's schema update from dropping them",
  );
}
