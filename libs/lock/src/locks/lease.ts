import { Alarm } from '../alarms.js';
import { type Duration, parseDuration } from '../config/duration.js';
import { LockLostError, type LossReason } from '../errors.js';
import type { StoreLink } from '../stores/store-link.js';
import type { HeldLeases } from './held-leases.js';
import type { LockHandle, LockKey } from './lock-handle.js';

/** How a lease is kept in the store. */
export interface Keeper {
  link?: StoreLink;
  /** False when the store says it is gone. Rejects when that is unknown. */
  renew(ttl: number): Promise<boolean>;
  release(): Promise<boolean>;
  lost(reason: LossReason, lease: Lease): void;
}

export interface LeaseTerms {
  key: LockKey;
  ttl: number;
  renew: boolean;
  maxHold: number;
}

const RETRY = 200;
/** A renewal that is far off comes up to this much early, so that it shares a timer and a batch with others. */
const GRID = 16;

/** A lease is trusted from when it was asked for, less what two clocks can drift apart. */
export const trustedFor = (ttl: number): number => ttl * 0.99 - 2;

/** Renewal and local trust, for locks and jobs alike. Fields are #private so that logging a handle shows no connection. */
export class Lease implements LockHandle {
  readonly key: LockKey;
  readonly guarded: boolean;
  readonly renews: boolean;
  readonly #held: HeldLeases;
  readonly #alarm = new Alarm<Lease>(this);
  readonly #keeper: Keeper;
  readonly #holdUntil: number;
  #ttl: number;
  #trustedUntil: number;
  /** Renewals in flight. */
  #asking = 0;
  #ended?: LossReason;
  #released = false;
  #controller?: AbortController;

  /** Token 0 makes a lease that guards nothing, and so only `maxHold` or a fixed TTL ends it. */
  constructor(
    terms: LeaseTerms,
    readonly fencingToken: number,
    askedAt: number,
    keeper: Keeper,
    held: HeldLeases,
  ) {
    this.key = terms.key;
    this.guarded = fencingToken > 0;
    this.#held = held;
    this.#keeper = keeper;
    this.#ttl = terms.ttl;
    this.renews = terms.renew && this.guarded;
    this.#holdUntil = askedAt + terms.maxHold;
    this.#trustedUntil = this.guarded || !terms.renew ? askedAt + trustedFor(terms.ttl) : Infinity;
    this.#arm(askedAt, terms.ttl / 3);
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
    return this.#ended ?? this.#endedAt(this.#held.now());
  }

  assertHeld(): void {
    if (this.ended) throw this.signal.reason;
  }

  async extend(ttl: Duration): Promise<void> {
    const parsed = parseDuration(ttl, 'ttl');
    this.assertHeld();
    this.#ttl = parsed;
    const error = await this.#renew(parsed);
    if (error) throw error;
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
    this.#keeper.lost(reason, this);
  }

  /** Renews at once, which during a grace period recreates the lease in a store that lost it. */
  putBack(link: StoreLink): void {
    if (this.#keeper.link !== link || this.ended) return;
    const remaining = Math.ceil((this.#trustedUntil - this.#held.now()) / 0.99) + 2;
    void this.#renew(Math.max(this.renews ? this.#ttl : 0, remaining));
  }

  wake(now: number): void {
    if (this.#endedAt(now)) return;
    if (this.renews && !this.#asking) void this.#renew(this.#ttl, now);
    else this.#arm(now, Math.min(this.#ttl / 10, RETRY));
  }

  /** Gives the store's error, if any. The alarm is set before asking, so a renewal that goes well needs no second one. */
  #renew(ttl: number, askedAt = this.#held.now()): Promise<unknown> {
    this.#asking++;
    this.#arm(askedAt, ttl / 3);
    return this.#keeper.renew(ttl).then(
      (renewed) => {
        this.#asking--;
        // An answer that comes after trust ran out revives nothing: others may have seen the lease expire.
        if (this.ended) return;
        if (renewed) this.#trustedUntil = Math.max(this.#trustedUntil, askedAt + trustedFor(ttl));
        else this.lose('taken');
      },
      (error: unknown) => {
        this.#asking--;
        if (!this.ended) this.#arm(this.#held.now(), Math.min(ttl / 10, RETRY));
        return error;
      },
    );
  }

  #endedAt(now: number): LossReason | undefined {
    if (now >= this.#trustedUntil) this.lose('expired');
    else if (now >= this.#holdUntil) this.lose('max-hold');
    return this.#ended;
  }

  #arm(from: number, renewIn: number): void {
    const due = from + renewIn;
    const renewAt = !this.renews ? Infinity : renewIn > 20 * GRID ? due - (due % GRID) : due;
    this.#held.set(this.#alarm, Math.ceil(Math.min(renewAt, this.#trustedUntil, this.#holdUntil)));
  }

  #end(reason: LossReason): void {
    this.#ended = reason;
    this.#held.clear(this.#alarm);
    this.#controller?.abort(this.#error());
  }

  #error(): LockLostError {
    return new LockLostError(String(this.key), this.#ended!);
  }
}
