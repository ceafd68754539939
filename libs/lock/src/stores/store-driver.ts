import type { Finding } from './lock-store.js';

/** What a driver keeps. It need not look inside any field. */
export interface StoreRow {
  /** Up to 2,000 bytes of UTF-8. Keys that differ in case, an accent or a trailing space are different keys. */
  key: string;
  /** Up to 40 ASCII characters, new with each write. */
  version: string;
  /** JSON text. It is mostly short, but can reach some megabytes. */
  value: string;
  /** When `deleteExpired` may delete the row, in whole milliseconds since 1970. Null for never. */
  expiresAt: number | null;
}

export interface StoreWrite extends StoreRow {
  /** The version that the row must have, or null if there must be no row. */
  expected: string | null;
}

export interface StoreSnapshot {
  /** The server's time in milliseconds since 1970, taken no later than the rows are read, if there are any. */
  now: number;
  /** Those that exist, in any order. */
  rows: Omit<StoreRow, 'expiresAt'>[];
  /** Changes with a restart or a failover. Leave it out if neither can lose a write that was confirmed. */
  server?: string;
}

/**
 * What `createStore` needs from a database. A call throws when it fails or its result is unknown, and is never sent a
 * second time. No call needs a transaction, and none names a key twice.
 */
export interface StoreDriver {
  /** Sees every write that has been confirmed, so it must not go to a replica. */
  read(keys: string[]): Promise<StoreSnapshot>;
  /**
   * Compare and set, atomic for each row by itself. Says for each whether it was made, once that is durable. With
   * `mayBeLost` it need not wait for the disk.
   */
  write(writes: StoreWrite[], options: { mayBeLost: boolean }): Promise<boolean[]>;
  /** The rows whose keys start with this text, in pages of any size. */
  list(keyPrefix: string): AsyncIterable<StoreSnapshot['rows']>;
  /** Deletes the rows whose `expiresAt` is before this time. */
  deleteExpired(before: number): Promise<void>;
  /** Tells every client's `subscribe` whose turn it is at a lock. Without the two, waiters in other processes poll. */
  publish?(message: string): unknown;
  /** Gives a function that ends the subscription. */
  subscribe?(listener: (message: string) => void): () => void;
  /** What `exclusive-cron doctor` prints about the server's settings. */
  diagnose?(): Promise<Finding[]>;
}
