import type { Settings } from '../../../config/settings.js';
import { LockStoreUnavailableError } from '../../../errors.js';
import { systemClock } from '../../../util/clock.js';
import { mysqlText as text } from '../../../util/sql-text.js';
import { toStoreError } from '../../client/failure.js';
import type { StoreDriver, StoreWrite } from '../../store-driver.js';
import { logCreated } from '../row-table.js';
import { diagnoseMysql } from './diagnose-mysql.js';
import { asRefusal, DEADLOCK, errorNumberOf, LOCK_WAIT_TIMEOUT, NO_SUCH_TABLE } from './mysql-errors.js';
import type { MysqlPool } from './mysql-pool.js';
import { mysqlSchema, mysqlTableOf } from './mysql-schema.js';

const PAGE = 1000;
const DEADLOCK_RETRIES = 3;
/** How long a table that has vanished is left for a restore to bring back, which making it again would break. */
const RESTORE_PATIENCE = 5000;
/** How long writes look for locked rows first, once one has waited for a row in vain. */
const WARY_FOR = 60_000;
const MICROS = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) AS micros";

type Row = { name: Buffer; version: Buffer; value: Buffer };
type Changed = { affectedRows: number };

const decode = (row: Row) => ({
  key: String(row.name),
  version: String(row.version),
  value: String(row.value),
});
const list = (texts: string[]) => texts.map(text).join();

/** MySQL and MariaDB. */
export class MysqlDriver implements StoreDriver {
  private readonly table: string;
  private hasSeenTable = false;
  private missingSince?: number;
  private waryUntil = 0;

  constructor(
    private readonly pool: MysqlPool,
    private readonly settings: Settings,
  ) {
    this.table = mysqlTableOf(settings);
  }

  async read(keys: string[]) {
    const rows = await this.query<(Row & { micros: number })[]>(
      `SELECT name, version, value, ${MICROS} FROM ${this.table} WHERE name IN (${list(keys)})`,
    );
    const [{ micros }] = rows.length > 0 ? rows : await this.query<{ micros: number }[]>(`SELECT ${MICROS}`);
    return { now: micros / 1000, rows: rows.map(decode), server: this.pool.server };
  }

  async write(writes: StoreWrite[]): Promise<boolean[]> {
    if (systemClock.monotonic() < this.waryUntil) return this.writeUnlocked(writes);
    try {
      return await this.writeAll(writes);
    } catch (error) {
      if (errorNumberOf(error) !== LOCK_WAIT_TIMEOUT) throw error;
      this.waryUntil = systemClock.monotonic() + WARY_FOR;
      return this.writeUnlocked(writes);
    }
  }

  /** Leaves out the rows that another session has locked, so that they do not hold up the rest of their batch. */
  private async writeUnlocked(writes: StoreWrite[]): Promise<boolean[]> {
    const named = `SELECT name FROM ${this.table} FORCE INDEX (PRIMARY) WHERE name IN (${list(writes.map(({ key }) => key))})`;
    const found = await this.query<Row[][]>(`${named}; ${named} FOR UPDATE SKIP LOCKED`);
    const [existing, unlocked] = found.map((rows) => new Set(rows.map(({ name }) => String(name))));
    const free = writes.filter(({ key }) => unlocked.has(key) || !existing.has(key));
    const made = free.length > 0 ? await this.writeAll(free) : [];
    return writes.map((write) => made[free.indexOf(write)] ?? false);
  }

  private async writeAll(writes: StoreWrite[]): Promise<boolean[]> {
    const inserts = writes.filter(({ expected }) => expected === null);
    const updates = writes.filter(({ expected }) => expected !== null);
    const statements = [
      ...(inserts.length > 0 ? [this.insert(inserts)] : []),
      ...(updates.length > 0 ? [this.update(updates)] : []),
    ];
    if (writes.length === 1) return [(await this.query<Changed>(statements[0])).affectedRows > 0];

    // A statement tells only how many rows it changed. Which ones is read while they are still locked.
    const check = `SELECT version FROM ${this.table} WHERE name IN (${list(writes.map(({ key }) => key))})`;
    const results = await this.query<unknown[]>(
      ['START TRANSACTION', ...statements, check, 'COMMIT'].join(';'),
    );
    const stored = new Set((results.at(-2) as Row[]).map(({ version }) => String(version)));
    return writes.map(({ version }) => stored.has(version));
  }

  async *list(keyPrefix: string) {
    // No UTF-8 text has the byte ff.
    const end = text(keyPrefix).replace(/'$/, "ff'");
    for (let start = `>= ${text(keyPrefix)}`; ;) {
      const rows = await this.query<Row[]>(
        `SELECT name, version, value FROM ${this.table} WHERE name ${start} AND name < ${end} ORDER BY name LIMIT ${PAGE}`,
      );
      yield rows.map(decode);
      if (rows.length < PAGE) return;
      start = `> ${text(String(rows.at(-1)!.name))}`;
    }
  }

  /** By primary key, as writes lock rows. Through the index of `expires_at` it would deadlock with them. */
  async deleteExpired(before: number) {
    for (;;) {
      const rows = await this.query<Row[]>(
        `SELECT name FROM ${this.table} WHERE expires_at < ${before} LIMIT ${PAGE}`,
      );
      if (rows.length === 0) return;
      await this.query(`
        DELETE ${this.table} FROM ${this.table} FORCE INDEX (PRIMARY)
        WHERE name IN (${list(rows.map(({ name }) => String(name)))}) AND expires_at < ${before}`);
      if (rows.length < PAGE) return;
    }
  }

  diagnose() {
    return diagnoseMysql(this.pool, this.settings);
  }

  /** In the order of their keys, so that two batches seldom deadlock. */
  private insert(writes: StoreWrite[]): string {
    const rows = writes
      .toSorted((a, b) => (a.key < b.key ? -1 : 1))
      .map(({ key, version, value, expiresAt }) => `(${list([key, version, value])}, ${expiresAt})`);
    return `
      INSERT INTO ${this.table} (name, version, value, expires_at) VALUES ${rows.join()}
      ON DUPLICATE KEY UPDATE version = version`;
  }

  private update(writes: StoreWrite[]): string {
    const position = `FIELD(name, ${list(writes.map(({ key }) => key))})`;
    const each = (field: (write: StoreWrite) => string) =>
      writes.length === 1 ? field(writes[0]) : `ELT(${position}, ${writes.map(field).join()})`;
    return `
      UPDATE ${this.table} FORCE INDEX (PRIMARY)
      SET version = ${each(({ version }) => text(version))},
          value = ${each(({ value }) => text(value))},
          expires_at = ${each(({ expiresAt }) => String(expiresAt))}
      WHERE name IN (${list(writes.map(({ key }) => key))}) AND version = ${each(({ expected }) => text(expected!))}`;
  }

  private async query<Result>(sql: string): Promise<Result> {
    for (let retries = DEADLOCK_RETRIES; ; retries--) {
      try {
        const result = await this.pool.query<Result>(sql);
        this.hasSeenTable = true;
        this.missingSince = undefined;
        return result;
      } catch (error) {
        const number = errorNumberOf(error);
        if (retries === 0 || (number !== DEADLOCK && number !== NO_SUCH_TABLE)) {
          throw asRefusal(error, this.table);
        }
        if (number === NO_SUCH_TABLE) await this.createTable();
      }
    }
  }

  private async createTable(): Promise<void> {
    const now = systemClock.monotonic();
    this.missingSince ??= now;
    if (this.hasSeenTable && now < this.missingSince + RESTORE_PATIENCE) {
      throw new Error('its table has vanished, and is made again unless a restore brings it back');
    }
    const created = this.pool.query<{ warningStatus: number }>(mysqlSchema(this.table));
    const { warningStatus } = await created.catch((error: unknown) => {
      const { reason, detail } = toStoreError(asRefusal(error, this.table));
      throw new LockStoreUnavailableError(
        reason,
        `its table is missing and cannot be created (${detail}); \`npx exclusive-cron schema\` prints the SQL`,
      );
    });
    // The warning says that another instance was first.
    if (warningStatus === 0) logCreated(`the table ${this.table}`);
  }
}
