import { Alarms } from '../alarms.js';
import type { Clock } from '../clock.js';
import type { StoreClock } from '../stores/store-clock.js';

const SLICE = 64;

export interface Sleeper {
  wake(): void;
}

/** Wakes jobs at a time on the store's clock. */
export class JobAlarms extends Alarms<Sleeper> {
  private drift = 0;

  constructor(time: StoreClock, clock: Clock) {
    super(
      clock,
      () => time.now(),
      // Instances start at different places, so that they share a crowd of jobs instead of racing for each.
      (due) => wakeSome(clock, due, Math.floor(Math.random() * due.length), due.length),
    );
  }

  /** A timer set before the estimate moved forward would be late. One that is early just sets itself again. */
  shift(step: number): void {
    this.drift += step;
    if (Math.abs(this.drift) < 2) return;
    this.drift = 0;
    this.rearm();
  }
}

/** A slice for each turn of the event loop: the first bodies start, and requests are served, while the rest wait. */
function wakeSome(clock: Clock, due: Sleeper[], from: number, left: number): void {
  for (let index = 0; index < Math.min(left, SLICE); index++) due[(from + index) % due.length].wake();
  if (left > SLICE) clock.defer(() => wakeSome(clock, due, from + SLICE, left - SLICE));
}
