import { ignore } from '../../util/clock.js';
import { WAITER_TTL } from '../lock-store.js';
import type { StoreDriver } from '../store-driver.js';
import { Table, type View } from './table.js';
import type { Updater } from './updater.js';

interface Place {
  id: string;
  ticket: number;
  until: number;
}

/** Without a ticket, the waiter leaves. */
export interface QueueChange {
  key: string;
  id: string;
  ticket?: number;
}

const inOrder = (a: Place, b: Place) => a.ticket - b.ticket || (a.id < b.id ? -1 : 1);

/** The waiters for each key. They have a row apart from the lease, so that their writes cannot delay its renewal. */
export class Queues {
  private readonly table: Table<Place[]>;
  /** This client's waiter for each key. */
  private readonly waitingHere = new Map<string, string>();
  private wake?: (waiterId: string) => void;
  private unsubscribe?: () => void;

  constructor(
    prefix: string,
    private readonly driver: StoreDriver,
    private readonly updater: Updater,
  ) {
    this.table = new Table(prefix, 'queue');
  }

  keyOf(key: string): string {
    return this.table.keyOf(key);
  }

  /** The waiter whose turn comes before this caller's, if there is one. */
  firstAhead(view: View, key: string, waiter?: Omit<Place, 'until'>): Place | undefined {
    const first = this.places(view, key).find(({ id }) => id !== waiter?.id);
    return first && (!waiter || inOrder(first, { ...waiter, until: 0 }) < 0) ? first : undefined;
  }

  /** Remembers which of this client's waiters to wake. */
  noteWaiter({ key, id, ticket }: QueueChange): void {
    if (ticket !== undefined) this.waitingHere.set(key, id);
    else if (this.waitingHere.get(key) === id) this.waitingHere.delete(key);
  }

  /** Whether `apply` would write anything. A place is refreshed only when a third of its time has passed. */
  needs(view: View, { key, id, ticket }: QueueChange): boolean {
    const place = this.places(view, key).find((one) => one.id === id);
    if (ticket === undefined) return place !== undefined;
    return place?.ticket !== ticket || place.until - view.now < (WAITER_TTL * 2) / 3;
  }

  /** A change that others keep overtaking is given up: the waiter asks again, and a place that is left expires. */
  async apply(changes: QueueChange[]): Promise<void> {
    await this.updater.run(changes, {
      keysOf: ({ key }) => [this.keyOf(key)],
      decide: ({ key, id, ticket }, view) => {
        const until = view.now + WAITER_TTL;
        const places = this.places(view, key).filter((place) => place.id !== id);
        if (ticket !== undefined) places.push({ id, ticket, until });
        this.table.set(view, key, places.sort(inOrder), until);
      },
    });
  }

  /** Tells the first waiter for each key to ask now, or where the driver cannot, this client's own. */
  async wakeFirst(keys: string[]): Promise<void> {
    if (!this.driver.publish) {
      for (const key of keys) if (this.waitingHere.has(key)) this.wake?.(this.waitingHere.get(key)!);
      return;
    }
    const firsts = this.updater.run(keys, {
      keysOf: (key) => [this.keyOf(key)],
      decide: (key, view) => this.firstAhead(view, key)?.id,
    });
    for (const id of (await firsts.catch(ignore)) ?? []) {
      // It is only a hint, so a driver that fails at it fails nothing else.
      if (typeof id === 'string') (async () => this.driver.publish!(id))().catch(ignore);
    }
  }

  onWake(listener: (waiterId: string) => void): void {
    this.wake = listener;
    this.unsubscribe ??= this.driver.subscribe?.((waiterId) => this.wake?.(waiterId));
  }

  close(): void {
    this.unsubscribe?.();
  }

  private places(view: View, key: string): Place[] {
    return this.table.get(view, key)?.filter(({ until }) => until > view.now) ?? [];
  }
}
