import { Inject, Injectable } from '@nestjs/common';
import type { Observable } from 'rxjs';
import type { Duration } from '../config/duration.js';
import { checkKey } from '../config/rules.js';
import { LockConfigError } from '../errors.js';
import { StoreClient, type StoreStatus } from '../stores/client/store-client.js';
import type { Finding } from '../stores/lock-store.js';
import { quote } from '../util/text.js';
import { LockProvider } from './acquire/lock-provider.js';
import { type LockOptions, MAX_LIMIT, parseLockRequest } from './acquire/lock-request.js';
import { keyOfSlot, slotsOf } from './acquire/slots.js';
import { heldSince, instanceOf } from './lease/owner.js';
import type { LockEvent } from './lock-event.js';
import type { LockHandle, LockKey } from './lock-handle.js';
import { WithLockRunner } from './with-lock-runner.js';

export interface HeldLock {
  key: string;
  holder: string;
  /** When it was acquired, to the second. Unset if its holder is version 0.1.0. */
  since?: Date;
  /** Milliseconds, unless it is renewed. */
  expiresIn: number;
}

/** Fields are #private so that logging the service shows no credentials. */
@Injectable()
export class DistributedLockService {
  readonly #store: StoreClient;
  readonly #locks: LockProvider;
  readonly #runner: WithLockRunner;

  constructor(
    @Inject(StoreClient) store: StoreClient,
    @Inject(LockProvider) locks: LockProvider,
    @Inject(WithLockRunner) runner: WithLockRunner,
  ) {
    this.#store = store;
    this.#locks = locks;
    this.#runner = runner;
  }

  get events(): Observable<LockEvent> {
    return this.#locks.events.stream;
  }

  /** The lock, or null at once if another holds it or waits for it. */
  tryAcquire(key: LockKey, ttl: Duration, options?: LockOptions): Promise<LockHandle | null> {
    return this.#take(key, ttl, options, 'try');
  }

  /** Waits its turn, then throws `LockTimeoutError`. */
  acquire(key: LockKey, ttl: Duration, options?: LockOptions): Promise<LockHandle> {
    return this.#take(key, ttl, options, 'wait') as Promise<LockHandle>;
  }

  /** Runs `body` under the lock. A call nested in it for the same key re-enters. */
  withLock<T>(
    key: LockKey,
    ttl: Duration,
    body: (lock: LockHandle) => T,
    options?: LockOptions,
  ): Promise<Awaited<T>> {
    try {
      const request = parseLockRequest(key, ttl, options);
      if (typeof body === 'function') return this.#runner.run(request, body);
      throw new LockConfigError(`withLock takes a function as its third argument, not ${quote(body)}`);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Every lock held in the fleet. A semaphore shows once for each holder. */
  async list(): Promise<HeldLock[]> {
    const locks = (await this.#store.leases()).flatMap(({ key: slot, owner, expiresIn }) => {
      const key = keyOfSlot(slot);
      return key === undefined ? [] : { key, holder: instanceOf(owner), since: heldSince(owner), expiresIn };
    });
    return locks.sort((a, b) => (a.key < b.key ? -1 : 1));
  }

  /** Takes a lock from its holders, who learn of it at their next renewal. Returns how many there were. */
  async forceRelease(key: string, holder?: string): Promise<number> {
    const held = await this.#store.leases(slotsOf(checkKey(key), MAX_LIMIT));
    const leases = held.filter(({ owner }) => !holder || instanceOf(owner) === holder);
    const released = await Promise.all(leases.map((lease) => this.#store.revoke(lease)));
    return released.filter(Boolean).length;
  }

  /** The store as of its last heartbeat. No I/O. */
  status(): StoreStatus {
    return this.#store.status();
  }

  /** The same, after trying whether a grant would work. */
  async ping(): Promise<StoreStatus> {
    await this.#store.ping();
    return this.status();
  }

  /** Checks the server's eviction, persistence and replication settings. */
  diagnose(): Promise<Finding[]> {
    return this.#store.diagnose();
  }

  /** Not `async`, for speed: see `LockProvider.take`. */
  #take(key: LockKey, ttl: Duration, options: LockOptions | undefined, mode: 'try' | 'wait') {
    try {
      return this.#locks.take(parseLockRequest(key, ttl, options), mode);
    } catch (error) {
      return Promise.reject(error);
    }
  }
}
