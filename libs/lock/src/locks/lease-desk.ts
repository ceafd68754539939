import { type Clock, sleep } from '../clock.js';
import type { Settings } from '../config/settings.js';
import { LockStoreUnavailableError, type LossReason } from '../errors.js';
import type { AcquireRequest, Refusal } from '../stores/lock-store.js';
import type { StoreLink } from '../stores/store-link.js';
import type { Stores } from '../stores/stores.js';
import { type Keeper, Lease, type LeaseTerms, trustedFor } from './lease.js';
import { newOwner } from './owner.js';

const MAX_HELD = 200_000;
const SPLIT_RETRIES = 3;

/** A request for a lease that, once granted, keeps it. One object, because a process may hold very many. */
class Grant implements AcquireRequest, Keeper {
  constructor(
    readonly desk: LeaseDesk,
    readonly link: StoreLink | undefined,
    readonly key: string,
    readonly owner: string,
    readonly ttl: number,
    readonly waiter?: AcquireRequest['waiter'],
  ) {}

  renew(ttl: number): Promise<boolean> {
    const request = ttl === this.ttl ? this : { key: this.key, owner: this.owner, ttl };
    return this.link?.renewals.add(request) ?? Promise.resolve(true);
  }

  release(): Promise<boolean> {
    this.desk.held.delete(this);
    return this.link?.release(this) ?? Promise.resolve(true);
  }

  lost(reason: LossReason): void {
    const lease = this.desk.held.get(this)!;
    this.desk.held.delete(this);
    this.desk.onLost(lease, reason);
  }
}

/** Asks the store for single leases, and knows which ones this process holds. */
export class LeaseDesk {
  readonly held = new Map<Grant, Lease>();
  private readonly clock: Clock;

  constructor(
    private readonly stores: Stores,
    private readonly settings: Settings,
    readonly onLost: (lease: Lease, reason: LossReason) => void,
  ) {
    this.clock = settings.clock;
    for (const link of stores.links) {
      link.on('forgot', () => this.held.forEach((lease, grant) => grant.link === link && lease.putBack()));
    }
  }

  async ask(name: string, terms: LeaseTerms, waiter?: AcquireRequest['waiter']): Promise<Lease | Refusal> {
    if (this.held.size >= MAX_HELD) {
      throw new LockStoreUnavailableError('overloaded', `this process already holds ${MAX_HELD} locks`);
    }
    const link = this.stores.linkFor(name);
    if (!link.started) await link.start();
    for (let splits = 0; ; splits++) {
      const grant = new Grant(this, link, name, newOwner(this.settings.instanceId), terms.ttl, waiter);
      const askedAt = this.clock.monotonic();
      const answer = await link.acquires.add(grant);
      if (typeof answer === 'number') return this.accept(grant, link, terms, answer, askedAt);
      if (!answer.split || waiter || splits === SPLIT_RETRIES) return answer;
      await sleep(this.clock, Math.random() * 5 * 2 ** splits);
    }
  }

  /** A lease that guards nothing, for `onStoreDown: 'run'`. */
  unguarded(terms: LeaseTerms): Lease {
    return this.hold(new Grant(this, undefined, '', '', terms.ttl), terms, 0, this.clock.monotonic());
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
    return this.hold(grant, terms, token, askedAt);
  }

  private hold(grant: Grant, terms: LeaseTerms, token: number, askedAt: number): Lease {
    const lease = new Lease(terms, token, askedAt, grant, this.clock);
    this.held.set(grant, lease);
    return lease;
  }
}
