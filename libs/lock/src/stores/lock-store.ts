/** The version of the keys, rows and records in docs/stored-format.md. */
export const FORMAT_VERSION = 1;
/** The least time for which a store that was reset grants nothing, while instances restore what they know. */
export const MIN_GRACE = 2000;
/** The most, however much there is to restore. */
export const MAX_GRACE = 30_000;
/** How long an empty store that a new instance finds grants nothing: enough for an older instance to say that it is not new. */
export const FOUNDING_GRACE = 750;
/** A waiter that has not asked for this long loses its place. */
export const WAITER_TTL = 1000;

export const DEFAULT_PREFIX = 'lock';

/** The record that names the jobs changed by hand. */
export const CHANGE_FEED_KEY = 'notices';

export interface LeaseRequest {
  key: string;
  /** Unique to one acquisition. */
  owner: string;
  ttl: number;
}

export interface AcquireRequest extends LeaseRequest {
  /** If refused, keep this place in the key's queue. The lowest ticket goes first, then the lowest id. */
  waiter?: { id: string; ticket: number };
}

export interface RenewRequest extends LeaseRequest {
  /** Set after a reset. During a grace period it replaces an older lease, which a lagging copy of the data can still have. */
  grant?: { token: number; /** On the store's clock. */ at: number };
}

export interface Refusal {
  /** Null when the key is free but kept for a waiter. */
  owner: string | null;
  expiresIn: number;
  /** The votes of a quorum split and nobody won: asking again may succeed. */
  split?: boolean;
}

export interface HeldLease {
  key: string;
  owner: string;
  expiresIn: number;
}

/** One answer for each request, in order. An error fails that request alone. */
export type Answers<T> = Promise<(T | Error)[]>;

export interface LeaseStore {
  /** Answers with a fencing token, higher than any before it for that key. Idempotent for one owner. */
  acquire(requests: AcquireRequest[]): Answers<number | Refusal>;
  /** Never shortens a lease. Recreates a missing one only during a grace period. */
  renew(requests: RenewRequest[]): Answers<boolean>;
  /** Frees the owner's lease, or the place of the waiter with that id, and wakes the first waiter. */
  release(requests: Omit<LeaseRequest, 'ttl'>[]): Answers<boolean>;
  /** The live leases among `keys`, or all of them. A long scan calls `onPage` after each page, which restarts its time-out. */
  leases(keys?: string[], onPage?: () => void): Promise<HeldLease[]>;
  /** Makes every later token higher than `floor`. */
  raiseTokens(floor: number): Promise<void>;
  /** A hint that it is a waiter's turn. Waiters also poll, so a store may leave this out. */
  onWake?(listener: (waiterId: string) => void): void;
}

export interface StoredRecord {
  body: string | null;
  /** What is left of the last `ttl`, on the store's clock. The record itself never expires. */
  expiresIn: number;
}

export interface SwapRequest {
  key: string;
  expected: string | null;
  /** Null deletes the record and its log. */
  next: string | null;
  /** Restarts the record's countdown. */
  ttl?: number;
  /** Appended if the swap succeeds; the log keeps its last `keep` entries. */
  log: string[];
  keep: number;
}

export interface LogRequest {
  key: string;
  limit: number;
}

export interface RecordRenewal {
  key: string;
  /** Text that the body contains for as long as the caller holds the record. */
  marker: string;
  ttl: number;
}

export interface RecordStore {
  read(keys: string[]): Answers<StoredRecord>;
  /** Compare and set. Refused during a grace period, unless `restoring`. */
  swap(requests: SwapRequest[], restoring: boolean): Answers<StoredRecord & { swapped: boolean }>;
  /**
   * Restarts the countdown of each record that contains its marker, whatever else has been written to it. Where this
   * is left out or answers false, the renewal is a `swap`, which other writers can delay.
   */
  renewRecords?(requests: RecordRenewal[]): Answers<boolean>;
  /** At least the last `limit` entries of each log, in any order. */
  logs(requests: LogRequest[]): Answers<string[]>;
  recordKeys(onPage?: () => void): Promise<string[]>;
}

export interface HeartbeatRequest {
  /** How long a grace period must last from the start of its epoch, for this client to redial in time. */
  grace: number;
  /** This client is still restoring: a grace period that is under way is to last `MIN_GRACE` from now. */
  isRestoring?: boolean;
  /** This client has seen data go backwards, or the clock step: begin a new epoch, unless one has begun since its last heartbeat. */
  forceNewEpoch?: boolean;
  /** A store may do this as `renewRecords` would, and answer `renewed`. That saves an idle instance a call. */
  renew?: RecordRenewal;
}

export interface Heartbeat {
  /** The store's clock, in milliseconds since 1970. */
  now: number;
  /** Changes whenever the store may have lost a write. */
  epoch: string;
  /** What is left of the grace period. */
  grace: number;
  /** Why it would grant no lock just now, although it answers. */
  obstacle?: string;
  /** The hints of `watch` are known to arrive, so an idle instance need not poll. */
  notifies?: boolean;
  /** Changes whenever the record `notices` does, which saves reading it with each heartbeat. */
  feedVersion?: string;
  /** It has made the request's renewal. */
  renewed?: boolean;
}

/** Either way, a heartbeat would now tell something new. */
export type StoreHint = 'changed' | 'disconnected';

export interface Finding {
  check: string;
  level: 'ok' | 'warn' | 'fail';
  detail: string;
  /** A guarantee is weaker because of it, or a setting has no effect. */
  logAtBoot?: boolean;
}

/**
 * One client's view of a store. It holds no policy: that is written once, above it. No text that it is given contains
 * NUL, no key starts with a dot, no body is empty, and no owner or waiter id has a line break.
 */
export interface LockStore extends LeaseStore, RecordStore {
  /** Comes before any other call. Once the epoch is no longer the one last returned here, no lease is granted and no record read or written. */
  heartbeat(request?: HeartbeatRequest): Promise<Heartbeat>;
  /** Listens for `announce`, for a new epoch, and for the loss and return of its connection. Without it, instances poll. */
  watch?(listener: (hint: StoreHint) => void): void;
  /** Tells every client that watches. */
  announce?(): Promise<void>;
  /** What `exclusive-cron doctor` prints about the server's settings. */
  diagnose?(): Promise<Finding[]>;
  /** A new client that sees only this prefix's data. Without it, the store serves one prefix. */
  forPrefix?(prefix: string): LockStore;
  close(): Promise<void>;
}
