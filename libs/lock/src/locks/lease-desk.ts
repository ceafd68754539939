import { type Clock, sleep } from '../clock.js';
import type { Settings } from '../config/settings.js';
import { LockStoreUnavailableError, type LossReason } from '../errors.js';
import type { AcquireRequest, Refusal } from '../stores/lock-store.js';
import type { StoreLink } from '../stores/store-link.js';
import type { Stores } from '../stores/stores.js';
import { HeldLeases } from './held-leases.js';
import { type Keeper, Lease, type LeaseTerms, trustedFor } from './lease.js';
import { newOwner } from './owner.js';

const MAX_HELD = 200_000;
const SPLIT_RETRIES = 3;

/** A place in the store's queue, taken for a line of waiters in this process. */
export interface Place extends NonNullable<AcquireRequest['waiter']> {
  /** The lease that it won is being released. */
  onRelease(): void;
}

/** A request for a lease that, once granted, keeps it. One object, because a process may hold very many. */
class Grant implements AcquireRequest, Keeper {
  constructor(
    readonly desk: LeaseDesk,
    readonly link: StoreLink | undefined,
    readonly key: string,
    readonly owner: string,
    readonly ttl: number,
    readonly waiter?: Place,
  ) {}

  renew(ttl: number): Promise<boolean> {
    const request = ttl === this.ttl ? this : { key: this.key, owner: this.owner, ttl };
    return this.link?.renewals.add(request) ?? Promise.resolve(true);
  }

  release(): Promise<boolean> {
    const released = this.link?.release(this) ?? Promise.resolve(true);
    this.waiter?.onRelease();
    return released;
  }

  lost(reason: LossReason, lease: Lease): void {
    this.desk.onLost(lease, reason);
  }
}

/** Asks the store for single leases, and knows which ones this process holds. */
export class LeaseDesk {
  readonly held: HeldLeases;
  private readonly clock: Clock;

  constructor(
    private readonly stores: Stores,
    private readonly settings: Settings,
    readonly onLost: (lease: Lease, reason: LossReason) => void,
  ) {
    this.clock = settings.clock;
    this.held = new HeldLeases(settings.clock);
    for (const link of stores.links) {
      link.on('forgot', () => this.held.sleepers.forEach((lease) => lease.putBack(link)));
    }
  }

  /** Not async: on this path every promise counts. */
  ask(name: string, terms: LeaseTerms, waiter?: Place, splits = 0): Promise<Lease | Refusal> {
    if (this.held.size >= MAX_HELD) {
      return Promise.reject(
        new LockStoreUnavailableError('overloaded', `this process already holds ${MAX_HELD} locks`),
      );
    }
    const link = this.stores.linkFor(name);
    if (!link.started) return link.start().then(() => this.ask(name, terms, waiter));
    const grant = new Grant(this, link, name, newOwner(this.settings.instanceId), terms.ttl, waiter);
    const askedAt = this.clock.monotonic();
    return link.acquires.add(grant).then((answer) => {
      if (typeof answer === 'number') return this.accept(grant, link, terms, answer, askedAt);
      if (!answer.split || waiter || splits === SPLIT_RETRIES) return answer;
      return sleep(this.clock, Math.random() * 5 * 2 ** splits).then(() =>
        this.ask(name, terms, waiter, splits + 1),
      );
    });
  }

  /** A lease that guards nothing, for `onStoreDown: 'run'`. */
  unguarded(terms: LeaseTerms): Lease {
    return new Lease(
      terms,
      0,
      this.clock.monotonic(),
      new Grant(this, undefined, '', '', terms.ttl),
      this.held,
    );
  }

  private accept(grant: Grant, link: StoreLink, terms: LeaseTerms, token: number, askedAt: number): Lease {
    const elapsed = this.clock.monotonic() - askedAt;
    if (elapsed >= trustedFor(terms.ttl) || link.closed) {
      void link.release(grant);
      throw link.closed
        ? link.outage
        : new LockStoreUnavailableError(
            'too-late',
            `the grant took ${Math.ceil(elapsed)} ms, which leaves nothing of a ${terms.ttl} ms TTL`,
          );
    }
    if (token > link.highestToken) link.highestToken = token;
    return new Lease(terms, token, askedAt, grant, this.held);
  }
}
