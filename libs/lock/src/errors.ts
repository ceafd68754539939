import { HttpException, NotFoundException } from '@nestjs/common';
import { maskSecrets, quote } from './util/text.js';

/** A setting, key or duration is wrong, or the store refused the settings at boot. */
export class LockConfigError extends Error {
  override readonly name = 'LockConfigError';
  readonly code = 'LOCK_CONFIG';

  constructor(...problems: string[]) {
    super(
      maskSecrets(
        problems.length > 1 ? `${problems.length} problems:\n- ${problems.join('\n- ')}` : problems[0],
      ),
    );
  }
}

/** The store answered, and another holds the lock. In an HTTP handler it answers 409. */
export class LockTimeoutError extends HttpException {
  override readonly name = 'LockTimeoutError';
  readonly code = 'LOCK_TIMEOUT';

  constructor(
    readonly key: string,
    readonly holder?: string,
    detail = 'is held by another',
  ) {
    // The response names neither the key nor the holder.
    super({ statusCode: 409, code: 'LOCK_TIMEOUT', message: 'The resource is busy' }, 409);
    this.message = `${quote(key)} ${detail}`;
  }
}

export type LossReason = 'expired' | 'taken' | 'max-hold' | 'shutdown' | 'released';

const LOSSES: Record<LossReason, string> = {
  expired: 'it was not renewed within its TTL',
  taken: 'the store no longer has it for this holder',
  'max-hold': 'it was held longer than its timeout or maxHold',
  shutdown: 'the application is shutting down',
  released: 'it was released',
};

/** The holder can no longer be sure that it has the lock. */
export class LockLostError extends Error {
  override readonly name = 'LockLostError';
  readonly code = 'LOCK_LOST';

  constructor(
    readonly key: string,
    readonly reason: LossReason,
  ) {
    super(`Lock ${quote(key)} is no longer held: ${LOSSES[reason]}`);
  }
}

export type OutageReason =
  | 'unreachable'
  | 'no-quorum'
  | 'refused'
  | 'rejected'
  | 'recovering'
  | 'contended'
  | 'too-late'
  | 'overloaded'
  | 'closed';

const GRANTS_TO_NOBODY = new Set<OutageReason>(['unreachable', 'no-quorum', 'refused', 'recovering']);

/** The store gave no usable answer. This says nothing about who holds a lock. In an HTTP handler it answers 503. */
export class LockStoreUnavailableError extends HttpException {
  override readonly name = 'LockStoreUnavailableError';
  readonly code = 'LOCK_STORE_UNAVAILABLE';

  constructor(
    readonly reason: OutageReason,
    readonly detail: string,
  ) {
    super({ statusCode: 503, code: 'LOCK_STORE_UNAVAILABLE', message: 'The lock store is unavailable' }, 503);
    this.message = `The lock store is unavailable (${reason}): ${detail}`;
  }

  /** The store grants to nobody, so a call that cannot wait any longer may go ahead under `onStoreDown: 'run'`. */
  get isOutage(): boolean {
    return GRANTS_TO_NOBODY.has(this.reason);
  }
}

/** No instance has registered a job with this key, or it has been forgotten. */
export class JobNotFoundError extends NotFoundException {
  override readonly name = 'JobNotFoundError';
  readonly code = 'JOB_NOT_FOUND';

  constructor(readonly key: string) {
    super(`There is no job ${quote(key)} under this store and prefix`);
  }
}

/** A record in the store is not what this library writes. It stops the one job that it belongs to. */
export class UnreadableRecordError extends Error {
  override readonly name = 'UnreadableRecordError';
  readonly code = 'RECORD_UNREADABLE';

  constructor(
    readonly key: string,
    cause: string,
  ) {
    super(`The record of job ${quote(key)} cannot be read (${cause}); forget the job to start a new one`);
  }
}

/** The reason of `run.stopping`. A body that ends by throwing it is continued by another instance. */
export class JobStoppingError extends Error {
  override readonly name = 'JobStoppingError';
  readonly code = 'JOB_STOPPING';

  constructor(readonly key: string) {
    super(`Job ${quote(key)} is to stop, because the application is shutting down`);
  }
}

/** The reason of `run.signal` after `cancel`. */
export class JobCancelledError extends Error {
  override readonly name = 'JobCancelledError';
  readonly code = 'JOB_CANCELLED';

  constructor(readonly key: string) {
    super(`The run of job ${quote(key)} was cancelled`);
  }
}
