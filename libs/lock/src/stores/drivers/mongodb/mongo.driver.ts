import type { Db, Document, FindOptions } from 'mongodb';
import type { Settings } from '../../../config/settings.js';
import { ignore } from '../../../util/clock.js';
import { quote } from '../../../util/text.js';
import { codeOf, refused } from '../../client/failure.js';
import { ok, polls, weak } from '../../client/findings.js';
import type { StoreDriver, StoreWrite } from '../../store-driver.js';
import { logCreated, rowTableOf } from '../row-table.js';
import type { MongoLink } from './mongo-link.js';

const PAGE = 1000;
const IMMUTABLE_ID = 66;
const DUPLICATE_KEY = 11_000;
const ALREADY_EXISTS = 48;

interface Row {
  _id: string;
  version: string;
  value: string;
  expiresAt?: number;
}

interface WriteReply {
  n: number;
  upserted?: { index: number }[];
  writeErrors?: { index: number; code: number; errmsg: string }[];
}

const decode = ({ _id, version, value }: Row) => ({ key: _id, version, value });

/** The reply to many updates tells only which were inserted and which failed, so each is put in those terms. */
function updateOf({ key, expected, version, value, expiresAt }: StoreWrite): Document {
  const fields = { version, value, expiresAt };
  if (expected === null) return { q: { _id: key }, u: { $setOnInsert: fields }, upsert: true };
  // With no match it tries an insert, which fails because it has two ids.
  return { q: { _id: key, version: expected }, u: { $set: fields, $setOnInsert: { _id: 0 } }, upsert: true };
}

/** MongoDB, standalone or as a replica set. It names no `server`, because majority writes outlast any election. */
export class MongoDriver implements StoreDriver {
  private readonly name: string;
  private isSetUp = false;

  constructor(
    private readonly link: MongoLink,
    private readonly settings: Settings,
  ) {
    this.name = rowTableOf(settings);
  }

  async read(keys: string[]) {
    const projection = { version: 1, value: 1, now: '$$NOW' };
    const rows = await this.find<Row & { now: Date }>(
      { _id: { $in: keys } },
      { projection, limit: keys.length },
    );
    // With no row at all, the collection may have been dropped.
    if (!this.isSetUp || rows.length === 0) await this.setUp();
    const now = rows[0]?.now ?? (await this.command<{ localTime: Date }>({ hello: 1 })).localTime;
    return { now: now.getTime(), rows: rows.map(decode) };
  }

  async write(writes: StoreWrite[], { mayBeLost }: { mayBeLost: boolean }) {
    const { upserted = [], writeErrors = [] } = await this.command<WriteReply>({
      update: this.name,
      updates: writes.map(updateOf),
      ordered: false,
      writeConcern: mayBeLost ? { w: 1, j: false } : { w: 'majority', j: true },
    });
    const failure = writeErrors.find(({ code }) => code !== IMMUTABLE_ID && code !== DUPLICATE_KEY);
    if (failure) throw new Error(failure.errmsg);
    const [inserted, unmatched] = [upserted, writeErrors].map(
      (some) => new Set(some.map(({ index }) => index)),
    );
    return writes.map(({ expected }, index) =>
      expected === null ? inserted.has(index) : !unmatched.has(index),
    );
  }

  async *list(keyPrefix: string) {
    const end = keyPrefix.slice(0, -1) + String.fromCharCode(keyPrefix.charCodeAt(keyPrefix.length - 1) + 1);
    for (let start: Document = { $gte: keyPrefix }; ;) {
      const rows: Row[] = await this.find<Row>(
        { _id: { ...start, $lt: end } },
        { sort: { _id: 1 }, limit: PAGE },
      );
      yield rows.map(decode);
      if (rows.length < PAGE) return;
      start = { $gt: rows.at(-1)!._id };
    }
  }

  /** In pages, so that each stays within the time-out. */
  async deleteExpired(before: number) {
    const expired = { expiresAt: { $lt: before } };
    for (;;) {
      const rows = await this.find<Row>(expired, { projection: { _id: 1 }, limit: PAGE });
      if (rows.length === 0) return;
      const { n: deleted } = await this.command<WriteReply>({
        delete: this.name,
        deletes: [{ q: { _id: { $in: rows.map(({ _id }) => _id) }, ...expired }, limit: 0, hint: '_id_' }],
        writeConcern: { w: 1 },
      });
      if (rows.length < PAGE || deleted === 0) return;
    }
  }

  async diagnose() {
    type Hello = { setName?: string; hosts?: string[]; arbiters?: string[]; msg?: string };
    const { setName, hosts = [], arbiters, msg } = await this.command<Hello>({ hello: 1 });
    const build = await this.command<{ version: string }>({ buildInfo: 1 }).catch(ignore);
    const replicaSet = `replica set ${quote(setName)} of ${hosts.length}`;
    return [
      ok('version', `MongoDB ${build?.version ?? ''}`.trim()),
      ok('persistence', 'writes wait for the journal of a majority'),
      msg === 'isdbgrid'
        ? weak(
            'replication',
            'this is a sharded cluster: its routers time the leases, so their clocks must agree',
          )
        : arbiters
          ? weak(
              'replication',
              `${replicaSet} with an arbiter: nothing may be granted while a secondary is away`,
            )
          : ok('replication', setName ? replicaSet : 'standalone, so commitOnce has no transactions here'),
      polls(),
    ];
  }

  private async setUp(): Promise<void> {
    const listed = (db: Db) =>
      db.listCollections({ name: this.name }, { readPreference: 'primary' }).toArray();
    const [existing] = await this.link.use(listed);
    if (existing && 'options' in existing && existing.options?.collation) {
      throw refused(
        `its collection ${quote(this.name)} has a collation, which would take different keys for one. Set LOCK_TABLE to another name`,
      );
    }
    const reply = await this.command<{ createdCollectionAutomatically: boolean }>({
      createIndexes: this.name,
      indexes: [{ key: { expiresAt: 1 }, name: 'expiresAt_1' }],
    }).catch((error: unknown) => {
      // A collection from a migration needs no right to make an index.
      if (!existing && codeOf(error) !== ALREADY_EXISTS) throw error;
    });
    if (reply?.createdCollectionAutomatically) logCreated(`the collection ${quote(this.name)}`);
    this.isSetUp = true;
  }

  /** From the primary, whatever the URL prefers. */
  private find<Found>(filter: Document, options: FindOptions & { limit: number }): Promise<Found[]> {
    const all: FindOptions = {
      ...options,
      batchSize: options.limit + 1,
      readPreference: 'primary',
      readConcern: { level: 'local' },
      maxTimeMS: this.settings.storeTimeout,
    };
    return this.link.use((db) => db.collection(this.name).find(filter, all).toArray() as Promise<Found[]>);
  }

  /** A command is never sent twice, and the server gives it up when we do. */
  private command<Reply>(command: Document): Promise<Reply> {
    const timed = { ...command, maxTimeMS: this.settings.storeTimeout };
    return this.link.use((db) => db.command(timed) as Promise<Reply>);
  }
}
