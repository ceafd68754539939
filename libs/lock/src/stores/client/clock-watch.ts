import type { Clock } from '../../util/clock.js';
import { CLOCK_STEP } from './store-clock.js';

/** How far two sound clocks can drift apart in a millisecond. */
const DRIFT = 0.0005;

/**
 * Bounds on a server's time, to notice when its clock steps. A step forward would end leases that their holders still
 * trust, so a store treats a step as a reset, and until then has the server refuse its calls.
 */
export class ClockWatch {
  /** The server's time less the monotonic clock lay between these at `readAt`. */
  private least = -Infinity;
  private most = Infinity;
  private readAt = 0;

  constructor(private readonly clock: Clock) {}

  /** The server's time by which a call sent now has arrived, unless it is too late to matter or the clock has stepped. */
  deadline(storeTimeout: number): number {
    const now = this.clock.monotonic();
    const latest = now + this.most + (now - this.readAt) * DRIFT + storeTimeout;
    return Math.min(Math.ceil(latest), Number.MAX_SAFE_INTEGER);
  }

  /** Whether a reading just received cannot have come from the clock that was read before. */
  hasStepped(serverTime: number, sentAt: number): boolean {
    const now = this.clock.monotonic();
    const tolerance = CLOCK_STEP + (now - this.readAt) * DRIFT;
    return serverTime - now > this.most + tolerance || serverTime - sentAt < this.least - tolerance;
  }

  note(serverTime: number, sentAt: number): void {
    const now = this.clock.monotonic();
    const drift = (now - this.readAt) * DRIFT;
    const [least, most] = [serverTime - now, serverTime - sentAt + 1];
    const narrowed = [Math.max(least, this.least - drift), Math.min(most, this.most + drift)];
    [this.least, this.most] = narrowed[0] <= narrowed[1] ? narrowed : [least, most];
    this.readAt = now;
  }
}
