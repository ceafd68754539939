import type { LossReason } from '../errors.js';
import type { LockKey } from './lock-handle.js';

/** `waited` is in milliseconds. */
export type LockEvent =
  | { type: 'acquired'; key: LockKey; waited: number; guarded: boolean }
  | { type: 'refused'; key: LockKey; waited: number; cause: 'held' | 'timeout' | 'store-down' | 'aborted' }
  | { type: 'lost'; key: LockKey; reason: LossReason };
