import type { Clock } from './clock.js';
import { TimeBuckets, type TimedEntry } from './time-buckets.js';

/** Items that are each due at some time. They all share one timer. */
export class TimerQueue<Item> extends TimeBuckets<Item> {
  private timer: unknown;

  private timerAt = Infinity;

  /** Times are on the scale of `now`, which need not be the clock's. */
  constructor(
    private readonly clock: Clock,
    readonly now: () => number,
    private readonly onDue: (items: Item[], now: number) => void,
  ) {
    super();
  }

  /** An entry that is due at `Infinity` stays among the items, and needs no timer. */
  override set(entry: TimedEntry<Item>, at: number): void {
    super.set(entry, at);
    if (at < this.timerAt) this.setTimer(at);
  }

  override clear(entry: TimedEntry<Item>): void {
    const wasFirst = entry.bucket?.at === this.timerAt;
    super.clear(entry);
    if (wasFirst && this.firstAt !== this.timerAt) this.restartTimer();
  }

  /** For when `now` has moved against the clock. */
  restartTimer(): void {
    this.setTimer(this.firstAt);
  }

  private setTimer(at: number): void {
    this.clock.clearTimer(this.timer);
    this.timerAt = at;
    this.timer = at < Infinity ? this.clock.setTimer(() => this.fire(), at - this.now()) : undefined;
  }

  private fire(): void {
    const now = this.now();
    const due: Item[][] = [];
    while (this.firstAt <= now) due.push(this.takeBucket());
    this.restartTimer();
    for (const items of due) this.onDue(items, now);
  }
}
