import { ignore } from '../../util/clock.js';
import { postgresText as text } from '../../util/sql-text.js';
import { COMMITS, DAYS_KEPT, FENCES, type Ledger, logCreated, type Mark, type Precedent } from './ledger.js';
import { notInTransaction, type Query, rowsOf } from './sql-query.js';

/** Around a prefix, which cannot contain it. */
const SEPARATOR = '\x1f';
const scoped = (prefix: string, name: string) => text(SEPARATOR + prefix + SEPARATOR + name);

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
    const { fences, commits } = tablesIn(this.schema);
    const job = text(mark.job);
    const tick = `timestamptz '${new Date(mark.tick).toISOString()}'`;
    const [ownFence, ownStep] = [scoped(mark.prefix, mark.job), scoped(mark.prefix, mark.step)];
    const anyPrefixFence = scoped('', mark.job);

    // A statement of its own, so that the next one sees what the transaction that it waited for has written.
    await this.query(
      `INSERT INTO ${fences} AS f VALUES (${job}, 0, least(${tick}, now()) - interval '${DAYS_KEPT} days')
       ON CONFLICT (job) DO UPDATE SET pruned_before = greatest(f.pruned_before, EXCLUDED.pruned_before)`,
      [],
    );
    const [before] = await rowsOf<{ token: string; committed: boolean; pruned: boolean }>(
      this.query,
      `WITH fence AS (SELECT * FROM ${fences} WHERE job = ${job}),
       steps AS (
         SELECT step FROM ${commits} WHERE job = ${job} AND tick = ${tick} AND (step = ${text(mark.step)} OR step = ${ownStep})
       ),
       twins AS (
         SELECT FROM ${commits} WHERE job = ${job} AND tick = ${tick}
           AND substring(step FROM '^\\x1f[^\\x1f]+\\x1f(.*)$') = ${text(mark.step)}
       ),
       raised AS (
         INSERT INTO ${fences} AS f
         SELECT name, ${mark.token}, pruned_before FROM fence, unnest(ARRAY[${job}, ${ownFence}, ${anyPrefixFence}]) name
         ON CONFLICT (job) DO UPDATE SET token = greatest(f.token, EXCLUDED.token)
       ),
       pruned AS (DELETE FROM ${commits} WHERE job = ${job} AND tick < (SELECT pruned_before FROM fence)),
       marked AS (
         INSERT INTO ${commits} VALUES (${job}, ${tick}, ${text(mark.step)}), (${job}, ${tick}, ${ownStep}) ON CONFLICT DO NOTHING
       )
       SELECT CAST(greatest(
                (SELECT token FROM ${fences} WHERE job = ${ownFence}),
                CASE WHEN token > coalesce((SELECT token FROM ${fences} WHERE job = ${anyPrefixFence}), 0) THEN token ELSE 0 END
              ) AS text) AS token,
              CASE WHEN ${ownStep} IN (TABLE steps) THEN true
                   WHEN EXISTS (TABLE steps) THEN NOT EXISTS (TABLE twins) ELSE false END AS committed,
              ${tick} < pruned_before AS pruned
       FROM fence`,
    );
    return { highestToken: Number(before.token), wasCommitted: before.committed, isTooOld: before.pruned };
  }

  async abort(): Promise<void> {
    await this.query(`DO $$ BEGIN RAISE 'commitOnce refused this transaction'; END $$`, []).then(
      ignore,
      ignore,
    );
  }

  private async prepare(): Promise<void> {
    const { fences, commits } = tablesIn(this.schema);
    const transaction = 'CAST(txid_current() AS text) AS id';
    const [first] = await rowsOf<{ ready: boolean; id: string }>(
      this.query,
      `SELECT to_regclass('${fences}') IS NOT NULL AND to_regclass('${commits}') IS NOT NULL AS ready, ${transaction}`,
    );
    const [second] = await rowsOf<{ id: string }>(this.query, `SELECT ${transaction}`);
    if (second.id !== first.id) throw notInTransaction();
    if (first.ready) return;
    logCreated(`the tables ${fences} and ${commits}`);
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
