import { HttpException } from '@nestjs/common';
import { inspect } from 'node:util';

/** Quotes users' text for a message, so that it cannot forge a log line or drive a terminal. */
export const quote = (value: unknown): string =>
  typeof value === 'string'
    ? `"${printable(JSON.stringify(value).slice(1, -1))}"`
    : inspect(value, { depth: 0, breakLength: Infinity });

export const printable = (text: string): string =>
  text.replace(/[\p{Cc}\u2028\u2029]/gu, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`);

/** Hides the password of every URL in a text, and every `password=` parameter. */
export const maskSecrets = (text: string): string =>
  text
    .replace(/(:\/\/[^\s:/@]*:)(?:(?!,\s*[a-z+]+:\/\/)\S)*@/gi, '$1***@')
    .replace(/(password=)[^\s&]+/gi, '$1***');

export const messageOf = (error: unknown): string => {
  const { message, code } = Object(error) as { message?: unknown; code?: unknown };
  const text = [message, code, error].find((part) => typeof part === 'string' && part !== '');
  return maskSecrets(typeof text === 'string' ? text : quote(error));
};

/** A setting, key or duration is wrong. Thrown before any I/O. */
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

export type OutageReason = 'unreachable' | 'recovering' | 'no-quorum' | 'too-late' | 'overloaded' | 'closed';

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

  /** The store itself is away, as opposed to this process being slow, full or closed. */
  get isOutage(): boolean {
    return this.reason === 'unreachable' || this.reason === 'recovering' || this.reason === 'no-quorum';
  }

  /** Keeps only the text: a driver's error can carry the command, and with it the password. */
  static from(error: unknown): LockStoreUnavailableError {
    return error instanceof LockStoreUnavailableError
      ? error
      : new LockStoreUnavailableError('unreachable', messageOf(error));
  }
}
