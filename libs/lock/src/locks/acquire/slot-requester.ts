import type { Settings } from '../../config/settings.js';
import { LockStoreUnavailableError } from '../../errors.js';
import { shuttingDown } from '../../stores/client/failure.js';
import type { StoreClient } from '../../stores/client/store-client.js';
import type { Refusal } from '../../stores/lock-store.js';
import { ignore, sleep } from '../../util/clock.js';
import { LockLeaseBackend, NO_BACKEND } from '../lease/lease-backend.js';
import type { LeaseManager } from '../lease/lease-manager.js';
import type { Grant, Lease, LeaseTerms } from '../lease/lease.js';
import { newLockOwner } from '../lease/owner.js';
import { tooLateError } from '../lease/ttl.js';

const MAX_HELD = 200_000;
const SPLIT_VOTE_RETRIES = 3;

/** A place in the store's queue for a key. */
export interface QueuePlace {
  id: string;
  ticket: number;
  /** Called when the lease that it won is released. */
  afterRelease: () => void;
}

/** Asks the store for one slot, and turns a grant into a `Lease`. */
export class SlotRequester {
  private closed = false;

  constructor(
    private readonly store: StoreClient,
    private readonly leases: LeaseManager,
    private readonly settings: Settings,
    private readonly onLost: Grant['onLost'],
  ) {}

  /** With `waiter`, a refusal keeps that place in the queue. Not `async`, for speed: see `LockProvider.take`. */
  request(slot: string, terms: LeaseTerms, waiter?: QueuePlace, retries = 0): Promise<Lease | Refusal> {
    const { clock, instanceId } = this.settings;
    if (this.leases.count >= MAX_HELD) {
      return Promise.reject(
        new LockStoreUnavailableError('overloaded', `this process already holds ${MAX_HELD} locks`),
      );
    }
    // Trust counts from the request, so the wait for the first heartbeat must come before it.
    if (!this.store.started) return this.store.start().then(() => this.request(slot, terms, waiter));

    const owner = newLockOwner(instanceId, this.store.timeOf(slot).now());
    const request = { key: slot, owner, ttl: terms.ttl, waiter };
    const askedAt = clock.monotonic();
    const { resets } = this.store;
    return this.store.acquire(request).then((answer) => {
      if (typeof answer === 'number') {
        const backend = new LockLeaseBackend(this.store, request);
        const lease = this.accept(terms, { token: answer, askedAt, backend, onLost: this.onLost });
        // The store was reset while the answer was on its way, so this lease was not among those restored.
        if (this.store.resets !== resets) lease.restore().catch(ignore);
        return lease;
      }
      // A waiter's queue does its own retrying.
      if (!answer.split || waiter || retries === SPLIT_VOTE_RETRIES) return answer;
      const backOff = sleep(clock, Math.random() * 5 * 2 ** retries);
      return backOff.then(() => this.request(slot, terms, waiter, retries + 1));
    });
  }

  /** A lease that guards nothing, for `onStoreDown: 'run'`. */
  unguarded(terms: LeaseTerms): Lease {
    if (this.closed) throw shuttingDown();
    const askedAt = this.settings.clock.monotonic();
    return this.leases.hold(terms, { token: 0, askedAt, backend: NO_BACKEND, onLost: this.onLost });
  }

  /** From now on, a grant that arrives is released unused. */
  close(): void {
    this.closed = true;
  }

  private accept(terms: LeaseTerms, grant: Grant): Lease {
    const elapsed = this.settings.clock.monotonic() - grant.askedAt;
    const unusable = this.closed ? shuttingDown() : tooLateError(elapsed, terms.ttl);
    if (!unusable) return this.leases.hold(terms, grant);
    void grant.backend.release(terms.ttl);
    throw unusable;
  }
}
