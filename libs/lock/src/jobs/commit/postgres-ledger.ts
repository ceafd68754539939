import { ignore } from '../../util/clock.js';
import { postgresText as text } from '../../util/sql-text.js';
import {
  COMMITS,
  DAYS_KEPT,
  FENCES,
  type Ledger,
  warnOfCreating,
  type Mark,
  type Precedent,
} from './ledger.js';
import { notInTransaction, type Query, rowsOf } from './sql-query.js';

/** Around a prefix, which cannot contain it. */
const SEPARATOR = '\x1f';
const scoped = (prefix: string, name: string) => text(SEPARATOR + prefix + SEPARATOR + name);

/** As SQL. `job` is also the name of the plain fence. */
const namesOf = ({ prefix, job, tick, step }: Mark) => ({
  job: text(job),
  ownFence: scoped(prefix, job),
  allPrefixesFence: scoped('', job),
  tick: `timestamptz '${new Date(tick).toISOString()}'`,
  step: text(step),
  ownStep: scoped(prefix, step),
});

type Names = ReturnType<typeof namesOf>;
type Before = [string, string, string, boolean, boolean, boolean, boolean];

/** Settings allow only letters, digits and underscores in a schema's name, so quoting it is safe. */
const tablesIn = (schema?: string) => {
  const qualifier = schema ? `"${schema}".` : '';
  return { fences: qualifier + FENCES, commits: qualifier + COMMITS };
};

export function postgresLedgerSql(schema?: string): string {
  const { fences, commits } = tablesIn(schema);
  return `CREATE TABLE IF NOT EXISTS ${fences} (
  job           text PRIMARY KEY,
  token         bigint NOT NULL,
  pruned_before timestamptz NOT NULL
);
CREATE TABLE IF NOT EXISTS ${commits} (
  job  text,
  tick timestamptz,
  step text,
  PRIMARY KEY (job, tick, step)
);
`;
}

/**
 * Each fence and mark is written twice: under its prefix, and without one, as version 0.1.0 reads and writes it. One
 * without a prefix that has no such twin is that version's, and counts for every prefix.
 */
export class PostgresLedger implements Ledger {
  constructor(
    private readonly query: Query,
    private readonly schema?: string,
  ) {}

  async write(mark: Mark): Promise<Precedent> {
    await this.prepare();
    const names = namesOf(mark);
    // A statement of its own, so that the next one sees what the transaction that it waited for has written.
    await this.query(this.lockFence(names), []);
    const [before] = await rowsOf<Before>(this.query, this.readAndWrite(names, mark.token));
    const [ownToken, plainToken, allPrefixesToken, hasOwnMark, hasPlainMark, hasAnyPrefixMark, isTooOld] =
      before;

    const releasedToken = Number(plainToken) > Number(allPrefixesToken) ? Number(plainToken) : 0;
    const hasReleasedMark = hasPlainMark && !hasAnyPrefixMark;
    return {
      highestToken: Math.max(Number(ownToken), releasedToken),
      wasCommitted: hasOwnMark || hasReleasedMark,
      isTooOld,
    };
  }

  async abort(): Promise<void> {
    await this.query(`DO $$ BEGIN RAISE 'commitOnce refused this transaction'; END $$`, []).then(
      ignore,
      ignore,
    );
  }

  private lockFence({ job, tick }: Names): string {
    return `
      INSERT INTO ${tablesIn(this.schema).fences} AS f VALUES (${job}, 0, least(${tick}, now()) - interval '${DAYS_KEPT} days')
      ON CONFLICT (job) DO UPDATE SET pruned_before = greatest(f.pruned_before, EXCLUDED.pruned_before)`;
  }

  /** The SELECT sees the tables as they were before the three writes. */
  private readAndWrite(
    { job, ownFence, allPrefixesFence, tick, step, ownStep }: Names,
    token: number,
  ): string {
    const { fences, commits } = tablesIn(this.schema);
    const prunedBefore = `(SELECT pruned_before FROM ${fences} WHERE job = ${job})`;
    const tokenOf = (fence: string) =>
      `CAST(coalesce((SELECT token FROM ${fences} WHERE job = ${fence}), 0) AS text)`;
    const hasMark = (test: string) =>
      `EXISTS (SELECT FROM ${commits} WHERE job = ${job} AND tick = ${tick} AND ${test})`;
    const stepAfterPrefix = `substring(step FROM '^\\x1f[^\\x1f]+\\x1f(.*)$')`;
    return `
      WITH raised AS (
        INSERT INTO ${fences} AS f
        SELECT name, ${token}, ${prunedBefore} FROM unnest(ARRAY[${job}, ${ownFence}, ${allPrefixesFence}]) name
        ON CONFLICT (job) DO UPDATE SET token = greatest(f.token, EXCLUDED.token)
      ),
      marked AS (INSERT INTO ${commits} VALUES (${job}, ${tick}, ${step}), (${job}, ${tick}, ${ownStep}) ON CONFLICT DO NOTHING),
      pruned AS (DELETE FROM ${commits} WHERE job = ${job} AND tick < ${prunedBefore})
      SELECT ${tokenOf(ownFence)} AS own_token,
             ${tokenOf(job)} AS plain_token,
             ${tokenOf(allPrefixesFence)} AS all_prefixes_token,
             ${hasMark(`step = ${ownStep}`)} AS has_own_mark,
             ${hasMark(`step = ${step}`)} AS has_plain_mark,
             ${hasMark(`${stepAfterPrefix} = ${step}`)} AS has_any_prefix_mark,
             ${tick} < ${prunedBefore} AS is_pruned`;
  }

  private async prepare(): Promise<void> {
    const { fences, commits } = tablesIn(this.schema);
    const transaction = 'CAST(txid_current() AS text) AS id';
    const [[isReady, firstId]] = await rowsOf(
      this.query,
      `SELECT to_regclass('${fences}') IS NOT NULL AND to_regclass('${commits}') IS NOT NULL AS ready, ${transaction}`,
    );
    const [[secondId]] = await rowsOf(this.query, `SELECT ${transaction}`);
    if (secondId !== firstId) throw notInTransaction();
    if (isReady) return;
    warnOfCreating(`the tables ${fences} and ${commits}`);
    await this.query(
      `DO $$ BEGIN
         PERFORM pg_advisory_xact_lock(hashtext('exclusive-cron'));
         ${this.schema ? createInSchema(this.schema) : postgresLedgerSql()}
       END $$`,
      [],
    );
  }
}

/** It takes over the marks from before the schema was set. Without the CREATE right even IF NOT EXISTS fails. */
const createInSchema = (schema: string) => `
  IF to_regnamespace('"${schema}"') IS NULL THEN CREATE SCHEMA IF NOT EXISTS "${schema}"; END IF;
  ${postgresLedgerSql(schema)}
  IF to_regclass('${FENCES}') IS NOT NULL AND to_regclass('${COMMITS}') IS NOT NULL THEN
    INSERT INTO ${tablesIn(schema).fences} SELECT * FROM ${FENCES} ON CONFLICT DO NOTHING;
    INSERT INTO ${tablesIn(schema).commits} SELECT * FROM ${COMMITS} ON CONFLICT DO NOTHING;
  END IF;`;
