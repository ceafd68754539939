import { Inject, Injectable, Logger } from '@nestjs/common';
import { LOCK_SETTINGS, type Settings } from '../../config/settings.js';
import { LockLostError, LockStoreUnavailableError, LockTimeoutError, type LossReason } from '../../errors.js';
import { kindOf } from '../../stores/client/failure.js';
import { StoreClient } from '../../stores/client/store-client.js';
import { EventChannel } from '../../util/event-channel.js';
import { LeaseManager } from '../lease/lease-manager.js';
import { Lease } from '../lease/lease.js';
import type { LockEvent } from '../lock-event.js';
import type { LockHandle } from '../lock-handle.js';
import { Acquirer } from './acquirer.js';
import type { LockRequest } from './lock-request.js';
import { SeveralKeysAcquirer } from './several-keys.js';
import { SlotRequester } from './slot-requester.js';
import { WaitQueues } from './wait-queues.js';

/** Turns a request into a handle: it picks the way to acquire, applies `onStoreDown`, and reports what happened. */
@Injectable()
export class LockProvider {
  readonly events = new EventChannel<LockEvent>();
  readonly queues: WaitQueues;
  /** Told each key that is asked for. */
  onKey?: (key: string) => void;
  private readonly logger = new Logger('DistributedLock');
  private readonly slots: SlotRequester;
  private readonly oneKey: Acquirer;
  private readonly severalKeys: SeveralKeysAcquirer;

  constructor(
    @Inject(StoreClient) private readonly store: StoreClient,
    @Inject(LeaseManager) leases: LeaseManager,
    @Inject(LOCK_SETTINGS) private readonly settings: Settings,
  ) {
    this.slots = new SlotRequester(store, leases, settings, (lease, reason) =>
      this.reportLoss(lease, reason),
    );
    this.queues = new WaitQueues(store, this.slots, settings);
    this.oneKey = new Acquirer(store, this.slots, this.queues);
    this.severalKeys = new SeveralKeysAcquirer(this.oneKey, store, settings.clock);
  }

  /**
   * Null if the lock is held, which only `try` can give. For speed with many callers, this path is not `async`, and
   * adds a step only if it has work to do.
   */
  take(request: LockRequest, mode: 'try' | 'wait'): Promise<LockHandle | null> {
    request.signal?.throwIfAborted();
    if (this.onKey) request.keys.forEach(this.onKey);
    const { clock, locksOnStoreDown } = this.settings;
    const calledAt = clock.monotonic();
    let lock = mode === 'wait' ? this.waitFor(request, calledAt) : this.tryOnce(request);
    if (mode === 'wait' && request.wait) lock = this.orAgainIfBack(lock, request, calledAt);
    if ((request.onStoreDown ?? locksOnStoreDown) === 'run') lock = this.orUnguarded(lock, request);
    if (request.signal) lock = unlessAborted(lock, request.signal);
    if (this.events.observed) lock = this.reported(lock, request, calledAt);
    return lock;
  }

  /** Nothing is granted from here on. */
  close(): void {
    this.queues.refuse(Infinity);
    this.slots.close();
  }

  private waitFor(request: LockRequest, calledAt: number): Promise<LockHandle | null> {
    return request.keys.length === 1
      ? this.oneKey.waitForKey(request.keys[0], request, calledAt)
      : this.severalKeys.waitForKeys(request, calledAt);
  }

  private async tryOnce(request: LockRequest): Promise<LockHandle | null> {
    if (request.keys.length > 1) return this.severalKeys.tryKeys(request);
    const answer = await this.oneKey.tryKey(request.keys[0], request);
    return answer instanceof Lease ? answer : null;
  }

  /** A caller that says how long it may wait is not turned away by a store that has only just come back. */
  private orAgainIfBack(lock: Promise<LockHandle | null>, request: LockRequest, calledAt: number) {
    return lock.catch(async (error: unknown) => {
      const waitLeft = calledAt + request.wait! - this.settings.clock.monotonic();
      const isBack =
        kindOf(error) === 'unreachable' && waitLeft > 0 && (await this.store.isBackWithin(waitLeft));
      request.signal?.throwIfAborted();
      if (!isBack) throw error;
      return this.waitFor(request, calledAt);
    });
  }

  /** Only an outage excuses running unguarded: in the other cases the store may be granting this key to others. */
  private orUnguarded(lock: Promise<LockHandle | null>, request: LockRequest): Promise<LockHandle | null> {
    return lock.catch((error: unknown) => {
      if (error instanceof LockStoreUnavailableError && error.isOutage) return this.slots.unguarded(request);
      throw error;
    });
  }

  private async reported(taking: Promise<LockHandle | null>, { key }: LockRequest, calledAt: number) {
    const waited = () => this.settings.clock.monotonic() - calledAt;
    try {
      const lock = await taking;
      if (lock) this.events.next({ type: 'acquired', key, guarded: lock.guarded, waited: waited() });
      else this.events.next({ type: 'refused', key, cause: 'held', waited: waited() });
      return lock;
    } catch (error) {
      this.events.next({ type: 'refused', key, cause: causeOf(error), waited: waited() });
      throw error;
    }
  }

  private reportLoss(lease: Lease, reason: LossReason): void {
    this.events.next({ type: 'lost', key: lease.key, reason });
    const isExpected = reason === 'shutdown' || (reason === 'expired' && !lease.renews);
    if (!isExpected) this.logger.warn(new LockLostError(String(lease.key), reason).message);
  }
}

/** The signal may abort while the request is with the store. */
async function unlessAborted(
  taking: Promise<LockHandle | null>,
  signal: AbortSignal,
): Promise<LockHandle | null> {
  const lock = await taking;
  if (!lock || !signal.aborted) return lock;
  void lock.release();
  throw signal.reason;
}

function causeOf(error: unknown) {
  if (error instanceof LockStoreUnavailableError) return 'store-down';
  return error instanceof LockTimeoutError ? 'timeout' : 'aborted';
}
