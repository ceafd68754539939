import type { Clock } from '../clock.js';
import type { StoreClock } from '../stores/store-clock.js';

const SLICE = 64;

export interface Sleeper {
  wake(): void;
}

/** Wakes jobs at a time on the store's clock, with one timer for all that are due at the same moment. */
export class Alarms {
  private readonly moments = new Map<number, { sleepers: Set<Sleeper>; timer?: unknown }>();
  private readonly times = new Map<Sleeper, number>();
  private drift = 0;

  constructor(
    private readonly time: StoreClock,
    private readonly clock: Clock,
  ) {}

  /** Replaces the sleeper's alarm. Infinity only clears it. */
  set(sleeper: Sleeper, at: number): void {
    const before = this.times.get(sleeper) ?? Infinity;
    if (before === at) return;
    const old = this.moments.get(before);
    if (old?.sleepers.delete(sleeper) && !old.sleepers.size) {
      this.clock.clearTimer(old.timer);
      this.moments.delete(before);
    }
    if (at === Infinity) return void this.times.delete(sleeper);

    this.times.set(sleeper, at);
    const moment = this.moments.get(at);
    if (moment) return void moment.sleepers.add(sleeper);
    this.moments.set(at, { sleepers: new Set([sleeper]) });
    this.arm(at);
  }

  /** A timer set before the estimate moved forward would be late. One that is early just sets itself again. */
  shift(step: number): void {
    this.drift += step;
    if (Math.abs(this.drift) < 2) return;
    this.drift = 0;
    for (const at of this.moments.keys()) this.arm(at);
  }

  private arm(at: number): void {
    const moment = this.moments.get(at)!;
    this.clock.clearTimer(moment.timer);
    moment.timer = this.clock.setTimer(() => this.ring(at, moment), at - this.time.now());
  }

  private ring(at: number, moment: { sleepers: Set<Sleeper> }): void {
    if (this.moments.get(at) !== moment) return;
    if (this.time.now() < at) return this.arm(at);
    this.moments.delete(at);
    for (const sleeper of moment.sleepers) this.times.delete(sleeper);
    const due = [...moment.sleepers];
    // Instances start at different places, so that they share a crowd of jobs instead of racing for each.
    this.wakeSome(due, Math.floor(Math.random() * due.length), due.length);
  }

  /** A slice for each turn of the event loop: the first bodies start, and requests are served, while the rest wait. */
  private wakeSome(due: Sleeper[], from: number, left: number): void {
    for (let index = 0; index < Math.min(left, SLICE); index++) due[(from + index) % due.length].wake();
    if (left > SLICE) this.clock.defer(() => this.wakeSome(due, from + SLICE, left - SLICE));
  }
}
