import type { ClientSession, Db } from 'mongodb';
import { LockConfigError } from '../../errors.js';
import { ignore } from '../../util/clock.js';
import {
  COMMITS,
  DAYS_KEPT,
  digestOf,
  FENCES,
  type Ledger,
  warnOfCreating,
  type Mark,
  type Precedent,
} from './ledger.js';

/** A session of the `mongodb` package or of Mongoose with an open transaction, and the database for the marks. */
export interface MongoTransaction {
  db: { collection(name: string): unknown } | undefined;
  session: { inTransaction(): boolean };
}

type Fence = { _id: string; token: number; prunedBefore: Date };

/** The mark that each session was refused last. */
const refused = new WeakMap<ClientSession, string>();

export class MongoLedger implements Ledger {
  private readonly db: Db;
  private readonly options: { session: ClientSession };
  private fenceId = '';
  private markId = '';

  constructor({ db, session }: MongoTransaction) {
    if (typeof db?.collection !== 'function' || typeof session?.inTransaction !== 'function') {
      throw new LockConfigError('commitOnce takes a function that runs SQL, or { db, session } for MongoDB');
    }
    if (!session.inTransaction()) {
      throw new LockConfigError(
        'commitOnce must be called inside a transaction of the session that it is given',
      );
    }
    this.db = db as Db;
    this.options = { session: session as ClientSession };
  }

  async write({ prefix, job, tick, step, token }: Mark): Promise<Precedent> {
    this.fenceId = digestOf(prefix, job);
    const oldestKept = { $subtract: [{ $min: [new Date(tick), '$$NOW'] }, DAYS_KEPT * 86_400_000] };
    // The count makes it a write even if nothing else changes, so that another transaction of the job conflicts.
    const change = {
      prefix: { $literal: prefix },
      job: { $literal: job },
      token: { $max: ['$token', token] },
      prunedBefore: { $max: ['$prunedBefore', oldestKept] },
      commits: { $add: [{ $ifNull: ['$commits', 0] }, 1] },
    };
    const fence = (await this.db
      .collection<Fence & { commits: number }>(FENCES)
      .findOneAndUpdate({ _id: this.fenceId }, [{ $set: change }], {
        ...this.options,
        upsert: true,
        returnDocument: 'after',
        includeResultMetadata: false,
      }))!;
    if (Number(fence.commits) === 1) await this.logIfNew();

    const commits = this.db.collection<{ _id: string; step: string }>(COMMITS);
    const idAt = (time: Date) => `${this.fenceId} ${time.toISOString()}`;
    await commits.deleteMany({ _id: { $gt: this.fenceId, $lt: idAt(fence.prunedBefore) } }, this.options);
    this.markId = `${idAt(new Date(tick))} ${digestOf(step)}`;
    const { upsertedCount } = await commits.updateOne(
      { _id: this.markId },
      { $setOnInsert: { step } },
      { ...this.options, upsert: true },
    );
    return {
      highestToken: Number(fence.token),
      wasCommitted: upsertedCount === 0,
      isTooOld: tick < fence.prunedBefore.getTime(),
    };
  }

  /** A write that fails aborts it on the server. After `abortTransaction` the caller's next write would commit. */
  async abort(): Promise<void> {
    const { session } = this.options;
    // The caller has swallowed the refusal, and `withTransaction` would try again for two minutes.
    if (refused.get(session) === this.markId) return session.endSession();
    refused.set(session, this.markId);
    await this.db
      .collection<{ _id: string }>(FENCES)
      .insertOne({ _id: this.fenceId }, this.options)
      .catch(ignore);
  }

  /** Outside the transaction, which makes the collections by writing to them. */
  private async logIfNew(): Promise<void> {
    const listed = this.db.listCollections({ name: FENCES }, { nameOnly: true, authorizedCollections: true });
    const found = await listed.toArray().catch(ignore);
    if (found?.length === 0) warnOfCreating(`the collections ${FENCES} and ${COMMITS}`);
  }
}
