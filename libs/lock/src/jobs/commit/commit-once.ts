import { checkKey } from '../../config/rules.js';
import { DEFAULT_PREFIX } from '../../stores/lock-store.js';
import { quote } from '../../util/text.js';
import type { CronRun } from '../run/cron-run.js';
import { DAYS_KEPT, type Ledger, type Precedent } from './ledger.js';
import { MongoLedger, type MongoTransaction } from './mongo-ledger.js';
import { MysqlLedger } from './mysql-ledger.js';
import { PostgresLedger } from './postgres-ledger.js';
import { type Query, rowsOf } from './sql-query.js';

const REFUSALS = {
  'already-committed': 'it has committed before',
  'stale-token': 'a newer holder has committed since',
  'too-old': `it is over ${DAYS_KEPT} days older than the newest tick, so it is no longer known whether it has committed`,
};

export class CommitRefusedError extends Error {
  override readonly name = 'CommitRefusedError';
  readonly code = 'COMMIT_REFUSED';

  constructor(
    run: CronRun,
    step: string,
    readonly reason: keyof typeof REFUSALS,
  ) {
    super(
      `Job ${quote(run.key)} tick ${run.scheduledAt.toISOString()}${step && ` step ${quote(step)}`} may not commit: ${REFUSALS[reason]}`,
    );
  }
}

/**
 * Lets the caller's transaction commit only if this step of this tick has not committed before and no newer holder
 * has. Otherwise it throws `CommitRefusedError`. On PostgreSQL, MySQL and MariaDB it takes a
 * function that runs SQL, and on MongoDB `{ db, session }`.
 */
export async function commitOnce(
  transaction: Query | MongoTransaction,
  run: CronRun,
  step = '',
): Promise<void> {
  if (step !== '') checkKey(step, 'step');
  const { prefix = DEFAULT_PREFIX, schema } = run.commitScope ?? {};
  const token = Number(run.fencingToken);
  const ledger = await ledgerOf(transaction, schema);
  const precedent = await ledger.write({
    prefix,
    job: run.key,
    tick: run.scheduledAt.getTime(),
    step,
    token,
  });
  const refusal = refusalOf(precedent, token);
  if (!refusal) return;
  await ledger.abort?.();
  throw new CommitRefusedError(run, step, refusal);
}

async function ledgerOf(transaction: Query | MongoTransaction, schema?: string): Promise<Ledger> {
  if (typeof transaction !== 'function') return new MongoLedger(Object(transaction));
  const [[version]] = await rowsOf(transaction, 'SELECT version() AS version');
  // PostgreSQL begins with its name, and MySQL and MariaDB with their number.
  return /^\d/.test(String(version))
    ? new MysqlLedger(transaction, schema)
    : new PostgresLedger(transaction, schema);
}

function refusalOf({ highestToken, isTooOld, wasCommitted }: Precedent, token: number) {
  // A run without the store has the token 0, which is in no order with the others.
  if (token !== 0 && token < highestToken) return 'stale-token';
  if (isTooOld) return 'too-old';
  return wasCommitted ? 'already-committed' : undefined;
}
