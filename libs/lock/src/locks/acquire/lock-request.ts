import * as v from 'valibot';
import type { Duration } from '../../config/duration.js';
import { checkKey, choice, options, timeLimit, validate, wholeNumber } from '../../config/rules.js';
import { LockConfigError } from '../../errors.js';
import type { LeaseTerms } from '../lease/lease.js';
import { parseTtl } from '../lease/ttl.js';
import type { LockKey } from '../lock-handle.js';

const MAX_KEYS = 1000;
export const MAX_LIMIT = 1000;
export const DEFAULT_WAIT = 10_000;

export interface LockOptions {
  /** How long `acquire` and `withLock` wait; `Infinity` for ever. Default 10 s. */
  wait?: Duration;
  /** Stops the wait. */
  signal?: AbortSignal;
  /** How many may hold the key at once. Every caller must give the same number. Default 1. */
  limit?: number;
  /** False keeps the lock for one TTL. Default true. */
  renew?: boolean;
  /** After this the signal aborts and renewal stops. Default 1 h, or the TTL if longer. */
  maxHold?: Duration;
  /** `run` gives a lock that does nothing while the store is down. Default `throw`. */
  onStoreDown?: 'throw' | 'run';
}

export const lockOptions = options({
  wait: v.optional(timeLimit),
  signal: v.optional(v.custom<AbortSignal>((value) => 'aborted' in Object(value), 'an AbortSignal')),
  limit: v.optional(wholeNumber(1, MAX_LIMIT)),
  renew: v.optional(v.boolean('true or false')),
  maxHold: v.optional(timeLimit),
  onStoreDown: v.optional(choice('throw', 'run')),
});

/** One call's arguments, checked. */
export interface LockRequest extends LeaseTerms {
  /** Sorted, so that callers who want the same keys cannot deadlock. */
  keys: string[];
  /** Unset unless the caller gave it. */
  wait?: number;
  limit: number;
  signal?: AbortSignal;
  onStoreDown?: 'throw' | 'run';
}

export function parseLockRequest(key: LockKey, duration: Duration, given?: LockOptions): LockRequest {
  const keys = Array.isArray(key) ? [...new Set(key.map((one) => checkKey(one)))].sort() : [checkKey(key)];
  if (keys.length === 0 || keys.length > MAX_KEYS) {
    throw new LockConfigError(`key must list 1 to ${MAX_KEYS} keys, not ${keys.length}`);
  }
  const ttl = parseTtl(duration, 'ttl');
  const chosen: v.InferOutput<typeof lockOptions> = given === undefined ? {} : validate(lockOptions, given);
  const { wait, limit = 1, renew = true, maxHold, signal, onStoreDown } = chosen;
  return { key, keys, ttl, wait, limit, renew, maxHold, signal, onStoreDown };
}
