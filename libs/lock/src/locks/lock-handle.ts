/// <reference lib="esnext.disposable" preserve="true" />
import type { Duration } from '../config/duration.js';

export type LockKey = string | readonly string[];

/** What a holder knows about its lock. */
export interface Holding {
  /** Higher than that of every earlier holder. 0 when not guarded. */
  readonly fencingToken: number;
  /** False when the store was down and `onStoreDown: 'run'` went ahead without it. */
  readonly guarded: boolean;
  /** Aborts with a `LockLostError` once the holder can no longer be sure of the lock. */
  readonly signal: AbortSignal;
  /** Throws that error. It reads the clock, so it is right even just after a freeze. */
  assertHeld(): void;
}

export interface LockHandle extends Holding, AsyncDisposable {
  readonly key: LockKey;
  /** Renews now, and with this TTL from now on. It never shortens the lease, and lifts the default `maxHold` to match. */
  extend(ttl: Duration): Promise<void>;
  /** False if the lock was already lost or released, or the store is down. Never rejects. */
  release(): Promise<boolean>;
}
