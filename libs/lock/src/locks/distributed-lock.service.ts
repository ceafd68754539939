import { Inject, Injectable, Logger } from '@nestjs/common';
import type { Observable } from 'rxjs';
import type { Duration } from '../config/duration.js';
import { checkKey } from '../config/rules.js';
import { LOCK_SETTINGS, type Settings } from '../config/settings.js';
import {
  LockConfigError,
  LockLostError,
  LockStoreUnavailableError,
  LockTimeoutError,
  quote,
} from '../errors.js';
import { InFlight } from '../in-flight.js';
import type { Finding } from '../stores/lock-store.js';
import { Stores, type StoreStatus } from '../stores/stores.js';
import { CriticalSection } from './critical-section.js';
import { EventChannel } from './event-channel.js';
import { LeaseDesk } from './lease-desk.js';
import { LeaseGroup } from './lease-group.js';
import type { Lease } from './lease.js';
import type { LockEvent } from './lock-event.js';
import type { LockHandle, LockKey } from './lock-handle.js';
import { keyOfSlot, type LockOptions, type LockPlan, planLock } from './lock-plan.js';
import { LockTaker } from './lock-taker.js';
import { instanceOf } from './owner.js';

export interface HeldLock {
  key: string;
  holder: string;
  /** Milliseconds, unless it is renewed. */
  expiresIn: number;
}

@Injectable()
export class DistributedLockService {
  /** @internal */
  readonly bodies = new InFlight();
  readonly #logger = new Logger('DistributedLock');
  readonly #events = new EventChannel<LockEvent>();
  readonly #stores: Stores;
  readonly #settings: Settings;
  readonly #desk: LeaseDesk;
  readonly #taker: LockTaker;

  constructor(@Inject(Stores) stores: Stores, @Inject(LOCK_SETTINGS) settings: Settings) {
    this.#stores = stores;
    this.#settings = settings;
    this.#desk = new LeaseDesk(stores, settings, (lease, reason) => {
      this.#events.next({ type: 'lost', key: lease.key, reason });
      if (reason !== 'shutdown' && !(reason === 'expired' && !lease.renews)) {
        this.#logger.warn(new LockLostError(String(lease.key), reason).message);
      }
    });
    this.#taker = new LockTaker(this.#desk, stores, settings);
  }

  get events(): Observable<LockEvent> {
    return this.#events.stream;
  }

  /** The lock, or null at once if another holds it or waits for it. */
  tryAcquire(key: LockKey, ttl: Duration, options?: LockOptions): Promise<LockHandle | null> {
    return this.#planAndTake(key, ttl, options, false);
  }

  /** Waits its turn, then throws `LockTimeoutError`. */
  acquire(key: LockKey, ttl: Duration, options?: LockOptions): Promise<LockHandle> {
    return this.#planAndTake(key, ttl, options, true) as Promise<LockHandle>;
  }

  /** Runs `body` under the lock. A call nested in it for the same key re-enters. */
  async withLock<T>(
    key: LockKey,
    ttl: Duration,
    body: (lock: LockHandle) => T,
    options?: LockOptions,
  ): Promise<Awaited<T>> {
    const plan = planLock(key, ttl, options);
    if (typeof body !== 'function') {
      throw new LockConfigError(`withLock takes a function as its third argument, not ${quote(body)}`);
    }
    const outer = CriticalSection.holding(this, plan.keys);
    if (outer) {
      const missing = plan.keys.filter((one) => !outer.keys.includes(one));
      if (!missing.length) return await outer.reenter(body);
      const withBoth = (inner: LockHandle) => {
        outer.handle.assertHeld();
        return body(new LeaseGroup(key, inner.fencingToken, [outer.handle, inner]));
      };
      return await outer.reenter(() => this.withLock(missing, ttl, withBoth, options));
    }

    const lock = (await this.#take(plan, true))!;
    this.bodies.begin();
    return await new CriticalSection(this, plan.keys, lock).run(body, (nested) => {
      const released = (nested ? nested.then(() => lock.release()) : lock.release()).then(() =>
        this.bodies.end(),
      );
      return nested ? undefined : released;
    });
  }

  /** Every lock held in the fleet. A semaphore shows once for each holder. */
  async list(): Promise<HeldLock[]> {
    const leases = await this.#stores.leases();
    return leases
      .map(({ key, owner, expiresIn }) => ({ key: keyOfSlot(key), holder: instanceOf(owner), expiresIn }))
      .sort((a, b) => (a.key < b.key ? -1 : 1));
  }

  /** Takes a lock from its holders, who learn of it at their next renewal. Returns how many there were. */
  async forceRelease(key: string, holder?: string): Promise<number> {
    checkKey(key);
    const leases = (await this.#stores.leases()).filter(
      (lease) => keyOfSlot(lease.key) === key && (!holder || instanceOf(lease.owner) === holder),
    );
    const released = await Promise.all(
      leases.map((lease) => this.#stores.linkFor(lease.key).releases.add({ ...lease, ttl: 0 })),
    );
    return released.filter(Boolean).length;
  }

  /** The store as of its last heartbeat. No I/O. */
  status(): StoreStatus {
    return this.#stores.status();
  }

  /** The same, after asking the store. */
  async ping(): Promise<StoreStatus> {
    await Promise.all(this.#stores.links.map((link) => link.beat()));
    return this.status();
  }

  /** Checks the server's eviction, persistence and replication settings. */
  diagnose(): Promise<Finding[]> {
    return this.#stores.diagnose();
  }

  /** @internal */
  get leases(): Lease[] {
    return this.#desk.held.sleepers;
  }

  /** @internal Rejects the waiters and tells the holders. */
  abortAll(): void {
    this.#taker.close(new LockStoreUnavailableError('closed', 'the application is shutting down'));
    this.#desk.held.abortAll();
  }

  /** Not async, which would cost each call another promise. */
  #planAndTake(
    key: LockKey,
    ttl: Duration,
    options: LockOptions | undefined,
    waits: boolean,
  ): Promise<LockHandle | null> {
    try {
      return this.#take(planLock(key, ttl, options), waits);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  #take(plan: LockPlan, waits: boolean): Promise<LockHandle | null> {
    plan.signal?.throwIfAborted();
    const { clock, locksOnStoreDown } = this.#settings;
    const since = this.#events.observed ? clock.monotonic() : undefined;
    const runsUnguarded = (plan.onStoreDown ?? locksOnStoreDown) === 'run';
    const taken = this.#taker.take(plan, waits);
    // A wait ends in a lock or an error, and then there is often nothing to add.
    if (waits && since === undefined && !plan.signal && !runsUnguarded) return taken as Promise<LockHandle>;
    const report = (
      event:
        | { type: 'acquired'; guarded: boolean }
        | { type: 'refused'; cause: Extract<LockEvent, { type: 'refused' }>['cause'] },
    ) => {
      if (since !== undefined) {
        this.#events.next({ ...event, key: plan.key, waited: clock.monotonic() - since });
      }
    };
    return taken.then(
      (answer) => {
        if (!('fencingToken' in answer)) {
          report({ type: 'refused', cause: 'held' });
          return null;
        }
        if (plan.signal?.aborted) {
          void answer.release();
          throw plan.signal.reason;
        }
        report({ type: 'acquired', guarded: true });
        return answer;
      },
      (error: unknown) => {
        const unavailable = error instanceof LockStoreUnavailableError;
        // Only an outage excuses running unguarded: in the other cases the store may be granting this key to others.
        if (unavailable && error.isOutage && runsUnguarded) {
          report({ type: 'acquired', guarded: false });
          return this.#desk.unguarded(plan);
        }
        report({
          type: 'refused',
          cause: unavailable ? 'store-down' : error instanceof LockTimeoutError ? 'timeout' : 'aborted',
        });
        throw error;
      },
    );
  }
}
