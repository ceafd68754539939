import { Alarms } from '../alarms.js';
import type { Clock } from '../clock.js';
import type { Lease } from './lease.js';
import { detached } from './scope.js';

/** Every live lease waits for its next renewal or its end, so their alarms are also the list of them. */
export class HeldLeases extends Alarms<Lease> {
  constructor(clock: Clock) {
    super(
      clock,
      () => clock.monotonic(),
      (due, now) => detached(() => due.forEach((lease) => lease.wake(now))),
    );
  }

  abortAll(): void {
    this.closing = true;
    for (const lease of this.sleepers) lease.lose('shutdown');
    this.dropSpare();
  }
}
