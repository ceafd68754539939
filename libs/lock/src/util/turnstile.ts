import { TimeBuckets, type TimedEntry } from './time-buckets.js';

/** Lets a limited number of items in at once. The others wait, and the one with the earliest time goes first. */
export class Turnstile<Item> {
  private readonly queue = new TimeBuckets<Item>();
  private inside = 0;

  /** An item is inside until the promise of `admit` resolves. That must never reject. */
  constructor(
    private readonly limit: number,
    private readonly admit: (item: Item) => Promise<void>,
  ) {}

  get hasWaiting(): boolean {
    return this.queue.size > 0;
  }

  join(entry: TimedEntry<Item>, at: number): void {
    this.queue.set(entry, at);
    this.admitWaiting();
  }

  leave(entry: TimedEntry<Item>): void {
    this.queue.clear(entry);
  }

  private admitWaiting(): void {
    while (this.inside < this.limit && this.queue.size > 0) {
      this.inside++;
      void this.admit(this.queue.takeOne()).then(this.onLeft);
    }
  }

  private readonly onLeft = (): void => {
    this.inside--;
    this.admitWaiting();
  };
}
