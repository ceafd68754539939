import type { Settings } from '../../config/settings.js';
import { LockStoreUnavailableError } from '../../errors.js';
import { messageOf } from '../../util/text.js';
import { codeOf, recovering, rejected } from '../client/failure.js';
import {
  type AcquireRequest,
  MIN_GRACE,
  type HeartbeatRequest,
  type HeldLease,
  type LeaseRequest,
  type LockStore,
  type LogRequest,
  type RecordRenewal,
  type RenewRequest,
  type StoredRecord,
  type StoreHint,
  type SwapRequest,
  WAITER_TTL,
} from '../lock-store.js';
import { diagnosePostgres } from './diagnose-postgres.js';
import type { PostgresConnection } from './postgres-connection.js';
import { PostgresEpoch } from './postgres-epoch.js';
import { type TableNames, tableNames, tableOptionsOf } from './schema.js';
import { leaseStatements } from './statements/leases.js';
import { recordStatements } from './statements/records.js';
import { shardStatements } from './statements/shard.js';

const PAGE = 2000;
/** The errors that one request can cause: bad data, a constraint, a limit, a trigger. */
const REQUEST_ERROR = /^(22|23|54|P0)/;

const LOCK_NOT_AVAILABLE = '55P03';
/** Once a batch has waited for a row in vain, its requests wait only this long for theirs. */
const BRIEF_ROW_WAIT = 10;

type LeaseRow = { resource: string; owner: string; expiresIn: number };
type Answer = { token: number | null; owner: string | null; expiresIn: number | null };
type Done = { done: boolean };
type ReleaseRequest = Omit<LeaseRequest, 'ttl'>;

const statements = (tables: TableNames) => ({
  ...shardStatements(tables),
  ...leaseStatements(tables),
  ...recordStatements(tables),
});

/** Undefined for an error that one request cannot have caused. */
function failureOfRequest(error: unknown): LockStoreUnavailableError | undefined {
  if (codeOf(error) === LOCK_NOT_AVAILABLE) {
    return new LockStoreUnavailableError('contended', 'another session has locked its row');
  }
  return REQUEST_ERROR.test(String(codeOf(error))) ? rejected(messageOf(error)) : undefined;
}

const isDone = (row: Done | Error) => (row instanceof Error ? row : row.done);

export class PostgresStore implements LockStore {
  private readonly sql: ReturnType<typeof statements>;
  /** A prefix has no slash, so no two prefixes share a resource. */
  private readonly resourcePrefix: string;
  private readonly epoch: PostgresEpoch;
  private onHint?: (hint: StoreHint) => void;
  private wake?: (waiterId: string) => void;

  constructor(
    private readonly connection: PostgresConnection,
    private readonly settings: Settings,
  ) {
    this.sql = statements(tableNames(tableOptionsOf(settings)));
    this.resourcePrefix = `${settings.prefix}/`;
    this.epoch = new PostgresEpoch(connection, this.sql, settings);
    connection.pool.onDisconnected = () => this.onHint?.('disconnected');
    // No waiter's id is a # and a prefix, because its instance's id comes first.
    connection.listen((payload) =>
      payload === `#${settings.prefix}` ? this.onHint?.('changed') : this.wake?.(payload),
    );
  }

  heartbeat(request: HeartbeatRequest = { grace: MIN_GRACE }) {
    return this.epoch.heartbeat(request);
  }

  watch(listener: (hint: StoreHint) => void): void {
    this.onHint = listener;
  }

  async announce() {
    await this.connection.query(this.sql.announce, [this.settings.prefix]);
  }

  async acquire(requests: AcquireRequest[]) {
    const floor = this.epoch.highestToken;
    const columns = (batch: AcquireRequest[]) => [
      batch.map(({ owner }) => owner),
      batch.map(({ ttl }) => ttl),
      batch.map(({ waiter }) => waiter?.id ?? ''),
      batch.map(({ waiter }) => waiter?.ticket ?? 0),
    ];
    const rows =
      (await this.acquireShortcut(requests)) ??
      (await this.inEpoch<AcquireRequest, Answer>(this.sql.acquire, requests, columns));
    const answers = rows.map((row) =>
      row instanceof Error
        ? row
        : (row.token ?? { owner: row.owner, expiresIn: row.expiresIn ?? WAITER_TTL }),
    );
    this.epoch.noteTokens(
      answers.filter((answer) => typeof answer === 'number'),
      floor,
    );
    return answers;
  }

  async renew(requests: RenewRequest[]) {
    const columns = (batch: RenewRequest[]) => [
      batch.map(({ owner }) => owner),
      batch.map(({ ttl }) => ttl),
      batch.some(({ grant }) => grant) ? batch.map(({ grant }) => grant?.at ?? 0) : [],
    ];
    return (
      await this.inEpoch<RenewRequest, Done>(this.sql.renew, requests, columns, { isUrgent: true })
    ).map(isDone);
  }

  async release(requests: ReleaseRequest[]) {
    const columns = (batch: ReleaseRequest[]) => [batch.map(({ owner }) => owner)];
    const rows =
      (await this.releaseShortcut(requests)) ??
      (await this.inEpoch<ReleaseRequest, Done>(this.sql.release, requests, columns));
    return rows.map(isDone);
  }

  async leases(keys?: string[], onPage?: () => void): Promise<HeldLease[]> {
    const rows = keys
      ? await this.connection.query<LeaseRow>(this.sql.someLeases, [
          keys.map((key) => this.resourcePrefix + key),
        ])
      : await this.scan<LeaseRow>(this.sql.allLeases, onPage);
    return rows.map(({ resource, ...lease }) => ({
      key: resource.slice(this.resourcePrefix.length),
      ...lease,
    }));
  }

  raiseTokens(floor: number) {
    return this.epoch.raiseTokens(floor);
  }

  onWake(listener: (waiterId: string) => void): void {
    this.wake = listener;
  }

  read(keys: string[]) {
    return this.inEpoch<{ key: string }, StoredRecord>(
      this.sql.read,
      keys.map((key) => ({ key })),
      () => [],
    );
  }

  swap(requests: SwapRequest[], restoring: boolean) {
    const asRow = (request: SwapRequest, position: number) => ({
      ...request,
      position,
      resource: this.resourcePrefix + request.key,
      log: request.log.slice(-request.keep),
    });
    return this.inEpoch<SwapRequest, StoredRecord & { swapped: boolean }>(
      this.sql.swap,
      requests,
      (batch) => [restoring, JSON.stringify(batch.map(asRow))],
    );
  }

  async renewRecords(requests: RecordRenewal[]) {
    const columns = (batch: RecordRenewal[]) => [
      batch.map(({ marker }) => marker),
      batch.map(({ ttl }) => ttl),
    ];
    return (
      await this.inEpoch<RecordRenewal, Done>(this.sql.renewRecords, requests, columns, { isUrgent: true })
    ).map(isDone);
  }

  async logs(requests: LogRequest[]) {
    const rows = await this.connection.query<{ entries: string[] }>(this.sql.logs, [
      requests.map(({ key }) => this.resourcePrefix + key),
      requests.map(({ limit }) => limit),
    ]);
    return rows.map(({ entries }) => entries);
  }

  async recordKeys(onPage?: () => void) {
    const rows = await this.scan(this.sql.recordKeys, onPage);
    return rows.map(({ resource }) => resource.slice(this.resourcePrefix.length));
  }

  diagnose() {
    return diagnosePostgres(this.connection, this.settings);
  }

  close() {
    return this.connection.pool.close();
  }

  /** How long a statement waits for a locked row. One that may be followed by another waits half as long. */
  private rowWait({ isLastTry }: { isLastTry: boolean }): number {
    return Math.min(Math.ceil(this.settings.storeTimeout / (isLastTry ? 2 : 4)), 1e9);
  }

  private acquireShortcut(requests: AcquireRequest[]) {
    if (requests.length !== 1 || requests[0].waiter) return undefined;
    const [{ key, owner, ttl }] = requests;
    const rowWait = this.rowWait({ isLastTry: false });
    const values = () => [...this.epoch.guard(rowWait), this.resourcePrefix + key, owner, ttl];
    return this.tryShortcut<Answer>(this.sql.acquireIfNoRow, values);
  }

  private releaseShortcut(requests: ReleaseRequest[]) {
    if (requests.length !== 1) return undefined;
    const [{ key, owner }] = requests;
    const values = () => [this.resourcePrefix + key, owner, String(this.rowWait({ isLastTry: false }))];
    return this.tryShortcut<Done>(this.sql.releaseIfNoWaiter, values);
  }

  /** Runs a simpler statement for a request that is alone. Undefined if that did nothing, and the full one has to decide. */
  private async tryShortcut<Row>(text: string, values: () => unknown[]): Promise<Row[] | undefined> {
    try {
      const rows = await this.connection.query<Row>(text, values);
      return rows.length > 0 ? rows : undefined;
    } catch (error) {
      if (!failureOfRequest(error)) throw error;
      return undefined;
    }
  }

  /** Runs a statement that returns one row for each request, or none if this store's epoch is out of date. */
  private async inEpoch<Request extends { key: string }, Row>(
    text: string,
    requests: Request[],
    columns: (batch: Request[]) => unknown[],
    { isUrgent = false, rowWait = this.rowWait({ isLastTry: requests.length === 1 }) } = {},
  ): Promise<(Row | Error)[]> {
    const resources = requests.map(({ key }) => this.resourcePrefix + key);
    try {
      const values = () => [...this.epoch.guard(rowWait), resources, ...columns(requests)];
      const rows = await this.connection.query<Row>(text, values, { isUrgent });
      if (rows.length < requests.length) throw recovering();
      return rows;
    } catch (error) {
      const failure = failureOfRequest(error);
      if (!failure) throw error;
      if (requests.length === 1) return [failure];
      // The statement did nothing. Halving finds the requests that are the cause, and lets the others through.
      const half = Math.ceil(requests.length / 2);
      const halves = [requests.slice(0, half), requests.slice(half)].map((part) =>
        this.inEpoch<Request, Row>(text, part, columns, {
          isUrgent,
          rowWait: failure.reason === 'contended' ? BRIEF_ROW_WAIT : rowWait,
        }),
      );
      return (await Promise.all(halves)).flat() as (Row | Error)[];
    }
  }

  private async scan<Row extends { resource: string }>(text: string, onPage?: () => void): Promise<Row[]> {
    // The character after the slash.
    const end = `${this.settings.prefix}0`;
    const rows: Row[] = [];
    for (;;) {
      const page = await this.connection.query<Row>(text, [
        rows.at(-1)?.resource ?? this.resourcePrefix,
        end,
        PAGE,
      ]);
      rows.push(...page);
      if (page.length < PAGE) return rows;
      onPage?.();
    }
  }
}
