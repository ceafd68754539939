import type { Clock } from '../clock.js';
import { ignore } from '../clock.js';
import { type Duration, parseDuration } from '../config/duration.js';
import { LockLostError, type LossReason } from '../errors.js';
import type { LockHandle, LockKey } from './lock-handle.js';

/** How a lease is kept in the store. */
export interface Keeper {
  /** False when the store says it is gone. Rejects when that is unknown. */
  renew(ttl: number): Promise<boolean>;
  release(): Promise<boolean>;
  lost(reason: LossReason): void;
}

export interface LeaseTerms {
  key: LockKey;
  ttl: number;
  renew: boolean;
  maxHold: number;
}

/** A lease is trusted from when it was asked for, less what two clocks can drift apart. */
export const trustedFor = (ttl: number): number => ttl * 0.99 - 2;

/** Renewal and local trust, for locks and jobs alike. Fields are #private so that logging a handle shows no connection. */
export class Lease implements LockHandle {
  readonly key: LockKey;
  readonly guarded: boolean;
  readonly renews: boolean;
  readonly #clock: Clock;
  readonly #keeper: Keeper;
  readonly #holdUntil: number;
  #ttl: number;
  #trustedUntil: number;
  #renewAt: number;
  #timer: unknown;
  #ended?: LossReason;
  #released = false;
  #controller?: AbortController;

  /** Token 0 makes a lease that guards nothing, and so only `maxHold` ends it. */
  constructor(
    terms: LeaseTerms,
    readonly fencingToken: number,
    askedAt: number,
    keeper: Keeper,
    clock: Clock,
  ) {
    this.key = terms.key;
    this.guarded = fencingToken > 0;
    this.#clock = clock;
    this.#keeper = keeper;
    this.#ttl = terms.ttl;
    this.renews = terms.renew && this.guarded;
    this.#holdUntil = askedAt + terms.maxHold;
    this.#trustedUntil = this.guarded || !terms.renew ? askedAt + trustedFor(terms.ttl) : Infinity;
    this.#renewAt = this.renews ? askedAt + terms.ttl / 3 : Infinity;
    this.#arm();
  }

  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      if (this.#ended) this.#controller.abort(this.#error());
    }
    return this.#controller.signal;
  }

  /** Why the lease is over, by the clock as it reads now. */
  get ended(): LossReason | undefined {
    if (!this.#ended) {
      const now = this.#clock.monotonic();
      if (now >= this.#trustedUntil) this.lose('expired');
      else if (now >= this.#holdUntil) this.lose('max-hold');
    }
    return this.#ended;
  }

  assertHeld(): void {
    if (this.ended) throw this.signal.reason;
  }

  async extend(ttl: Duration): Promise<void> {
    const parsed = parseDuration(ttl, 'ttl');
    this.assertHeld();
    this.#ttl = parsed;
    await this.#renew(parsed);
    this.assertHeld();
  }

  release(): Promise<boolean> {
    if (this.#released) return Promise.resolve(false);
    this.#released = true;
    if (this.ended) return this.#keeper.release().then(() => false);
    this.#end('released');
    return this.#keeper.release();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.release();
  }

  /** Tells the holder and stops renewing. The lease is left to expire, because its body may still run. */
  lose(reason: LossReason): void {
    if (this.#ended) return;
    this.#end(reason);
    this.#keeper.lost(reason);
  }

  /** Renews at once, which during a grace period recreates the lease in a store that lost it. */
  putBack(): void {
    if (this.ended) return;
    const remaining = Math.ceil((this.#trustedUntil - this.#clock.monotonic()) / 0.99) + 2;
    this.#renew(this.renews ? this.#ttl : remaining).catch(ignore);
  }

  async #renew(ttl: number): Promise<void> {
    const askedAt = this.#clock.monotonic();
    this.#renewAt = Infinity;
    this.#arm();
    let pause = Math.min(ttl / 10, 200);
    try {
      const renewed = await this.#keeper.renew(ttl);
      // An answer that comes after trust ran out revives nothing: others may have seen the lease expire.
      if (this.ended) return;
      if (!renewed) return this.lose('taken');
      this.#trustedUntil = Math.max(this.#trustedUntil, askedAt + trustedFor(ttl));
      pause = ttl / 3;
    } finally {
      if (!this.#ended) {
        // Rounded to a shared grid, so that the renewals of many leases travel in one batch.
        const grid = Math.min(pause / 4, 250);
        if (this.renews) this.#renewAt = Math.floor((this.#clock.monotonic() + pause) / grid) * grid;
        this.#arm();
      }
    }
  }

  #arm(): void {
    if (this.#timer) this.#clock.clearTimer(this.#timer);
    const at = Math.min(this.#renewAt, this.#trustedUntil, this.#holdUntil);
    this.#timer = this.#clock.setTimer(() => this.#wake(), at - this.#clock.monotonic());
  }

  #wake(): void {
    if (this.ended) return;
    if (this.#clock.monotonic() + 1 >= this.#renewAt) this.#renew(this.#ttl).catch(ignore);
    else this.#arm();
  }

  #end(reason: LossReason): void {
    this.#ended = reason;
    this.#clock.clearTimer(this.#timer);
    this.#controller?.abort(this.#error());
  }

  #error(): LockLostError {
    return new LockLostError(String(this.key), this.#ended!);
  }
}
