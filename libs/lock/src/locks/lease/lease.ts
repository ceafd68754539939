import type { Duration } from '../../config/duration.js';
import { LockConfigError, LockLostError, type LossReason } from '../../errors.js';
import type { Affects } from '../../stores/client/store-client.js';
import { TimedEntry } from '../../util/time-buckets.js';
import type { TimerQueue } from '../../util/timer-queue.js';
import type { LockHandle, LockKey } from '../lock-handle.js';
import type { LeaseBackend } from './lease-backend.js';
import { parseTtl, trustedFor, ttlTrustedFor } from './ttl.js';

export interface LeaseTerms {
  key: LockKey;
  ttl: number;
  renew: boolean;
  /** Unset, a lease that renews itself is kept for an hour, or for its TTL if that is longer. */
  maxHold?: number;
}

export interface Grant {
  /** 0 makes a lease that guards nothing, and so only `maxHold` or a fixed TTL ends it. */
  token: number;
  /** When the store was asked, on the monotonic clock. */
  askedAt: number;
  backend: LeaseBackend;
  onLost: (lease: Lease, reason: LossReason) => void;
}

const DEFAULT_MAX_HOLD = 3_600_000;
const RETRY_DELAY = 200;
/** A renewal that is far off comes up to this much early, so that it shares a timer and a batch with others. */
const GRID = 16;

/** Renewal and local trust, for locks and jobs alike. Fields are #private so that logging a handle shows no connection. */
export class Lease implements LockHandle {
  readonly key: LockKey;
  readonly fencingToken: number;
  readonly guarded: boolean;
  readonly #timers: TimerQueue<Lease>;
  readonly #timer = new TimedEntry<Lease>(this);
  readonly #backend: LeaseBackend;
  readonly #onLost: Grant['onLost'];
  #ttl: number;
  #renews = false;
  #trustedUntil: number;
  #holdUntil = Infinity;
  #hasOwnMaxHold = false;
  #renewalsInFlight = 0;
  /** Resets of the store since it last confirmed this lease. */
  #resets = 0;
  #endReason?: LossReason;
  #released = false;
  #controller?: AbortController;

  constructor(terms: LeaseTerms, { token, askedAt, backend, onLost }: Grant, timers: TimerQueue<Lease>) {
    this.key = terms.key;
    this.fencingToken = token;
    this.guarded = token > 0;
    this.#timers = timers;
    this.#backend = backend;
    this.#onLost = onLost;
    this.#ttl = terms.ttl;
    this.#trustedUntil = this.guarded || !terms.renew ? askedAt + trustedFor(terms.ttl) : Infinity;
    this.#setTerms(terms, askedAt);
    this.#wakeAfter(askedAt, terms.ttl / 3);
  }

  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      this.#abortIfEnded();
    }
    return this.#controller.signal;
  }

  get renews(): boolean {
    return this.#renews;
  }

  /** Reads the clock, ends the lease if its time is up, and says why it is over. */
  checkEnded(): LossReason | undefined {
    if (!this.#endReason) this.#checkDeadlines(this.#timers.now());
    return this.#endReason;
  }

  assertHeld(): void {
    if (this.checkEnded()) throw this.signal.reason;
  }

  async extend(duration: Duration): Promise<void> {
    const ttl = parseTtl(duration, 'ttl');
    this.assertHeld();
    const until = this.#timers.now() + ttl;
    if (!this.#hasOwnMaxHold) this.#holdUntil = Math.max(this.#holdUntil, until);
    else if (until > this.#holdUntil + this.#ttl) {
      throw new LockConfigError(
        `A TTL of ${ttl} ms would outlast this lock's maxHold, and block others after its holder was told to stop`,
      );
    }
    this.#ttl = ttl;
    const failure = await this.#renew(ttl);
    if (failure) throw failure;
    this.assertHeld();
  }

  release(): Promise<boolean> {
    if (this.#released) return Promise.resolve(false);
    this.#released = true;
    if (this.checkEnded()) return this.#backend.release(this.#ttl).then(() => false);
    this.#end('released');
    return this.#backend.release(this.#ttl);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.release();
  }

  /** Changes whether it renews and how long it may be held, counting from now. */
  changeTerms(terms: Pick<LeaseTerms, 'renew' | 'maxHold'>): void {
    if (this.checkEnded()) return;
    const now = this.#timers.now();
    this.#setTerms(terms, now);
    const renewalDueIn = this.#trustedUntil - now - (2 * this.#ttl) / 3;
    this.#wakeAfter(now, Math.max(0, renewalDueIn));
  }

  /** Tells the holder and stops renewing. The lease is left to expire, because its body may still run. */
  lose(reason: LossReason): void {
    if (this.#endReason) return;
    this.#end(reason);
    this.#onLost(this, reason);
  }

  isKeptIn(shard: Affects): boolean {
    const { key } = this.#backend;
    return key !== undefined && shard(key);
  }

  /** Renews at once, which during a grace period recreates the lease in a store that lost it. Rejects if the store fails. */
  async restore(): Promise<void> {
    if (this.checkEnded()) return;
    this.#resets++;
    const failure = await this.#renew(this.#ttlToRestore());
    if (failure) throw failure;
  }

  /** Renews now, even beside a renewal whose answer has not been read, unless it is trusted until `time`. */
  renewToOutlast(time: number): void {
    if (this.#renews && this.#trustedUntil < time && !this.checkEnded()) void this.#renew(this.#ttl);
  }

  /** Its timer has fired: it is time to renew, or to end. */
  wake(now: number): void {
    this.#checkDeadlines(now);
    if (this.#endReason) return;
    if (this.#renewalsInFlight > 0 || !this.#hasToRenew) this.#retrySoon(now);
    else void this.#renew(this.#resets > 0 ? this.#ttlToRestore() : this.#ttl, now);
  }

  get #hasToRenew(): boolean {
    return this.#renews || this.#resets > 0;
  }

  #ttlToRestore(): number {
    const remaining = ttlTrustedFor(this.#trustedUntil - this.#timers.now());
    return this.#renews ? Math.max(this.#ttl, remaining) : remaining;
  }

  #setTerms({ renew, maxHold }: Pick<LeaseTerms, 'renew' | 'maxHold'>, from: number): void {
    this.#renews = renew && this.guarded;
    this.#hasOwnMaxHold = maxHold !== undefined;
    this.#holdUntil = from + (maxHold ?? (renew ? Math.max(DEFAULT_MAX_HOLD, this.#ttl) : Infinity));
  }

  /** Gives the store's error, if any. The next renewal is set before asking, so that success needs no second timer. */
  #renew(ttl: number, askedAt = this.#timers.now()): Promise<unknown> {
    const resets = this.#resets;
    this.#renewalsInFlight++;
    this.#wakeAfter(askedAt, ttl / 3);
    return this.#backend.renew(ttl, resets > 0 ? this.fencingToken : undefined).then(
      (renewed) => {
        this.#renewalsInFlight--;
        // During a grace period, a renewal that crosses the release brings the lease back.
        if (this.#released && renewed) void this.#backend.release(ttl);
        // An answer that comes after trust ran out revives nothing: others may have seen the lease expire.
        if (this.checkEnded()) return;
        if (renewed) this.#trustedUntil = Math.max(this.#trustedUntil, askedAt + trustedFor(ttl));
        // The store was reset meanwhile, so the answer to `restore` decides.
        if (this.#resets > resets) return;
        this.#resets = 0;
        if (!renewed) this.lose('taken');
      },
      (error: unknown) => {
        this.#renewalsInFlight--;
        if (!this.checkEnded()) this.#retrySoon(this.#timers.now());
        return error;
      },
    );
  }

  #checkDeadlines(now: number): void {
    if (now >= this.#trustedUntil) this.lose('expired');
    else if (now >= this.#holdUntil) this.lose('max-hold');
  }

  #retrySoon(now: number): void {
    this.#wakeAfter(now, Math.min(this.#ttl / 10, RETRY_DELAY));
  }

  /** Sets the timer for the next renewal, or for the end if that comes first. */
  #wakeAfter(from: number, renewIn: number): void {
    const due = from + renewIn;
    const onGrid = renewIn > 20 * GRID ? due - (due % GRID) : due;
    const renewAt = this.#hasToRenew ? onGrid : Infinity;
    this.#timers.set(this.#timer, Math.ceil(Math.min(renewAt, this.#trustedUntil, this.#holdUntil)));
  }

  #end(reason: LossReason): void {
    this.#endReason = reason;
    this.#timers.clear(this.#timer);
    this.#abortIfEnded();
  }

  #abortIfEnded(): void {
    if (this.#endReason) this.#controller?.abort(new LockLostError(String(this.key), this.#endReason));
  }
}
