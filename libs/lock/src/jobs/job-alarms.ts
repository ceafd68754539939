import { Alarms } from '../alarms.js';
import type { Clock } from '../clock.js';
import type { StoreClock } from '../stores/store-clock.js';

const SLICE = 64;
const OPEN_SLICES = 2;
/** How long the next slice waits for an answer to those before it, so that a far store or a stuck job delays little. */
const PATIENCE = 4;

export interface Sleeper {
  /** When the job's last run was claimed: positive if by this instance, negative if by another, 0 if never. */
  readonly lastClaim: number;
  /** Resolves once the store has answered. Never rejects. */
  wake(): Promise<void>;
}

/** Wakes jobs at a time on the store's clock. */
export class JobAlarms extends Alarms<Sleeper> {
  private drift = 0;

  constructor(time: StoreClock, clock: Clock) {
    super(
      clock,
      () => time.now(),
      (due) => wakeInSlices(clock, inTurn(due)),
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

/**
 * Instances share a crowd of jobs instead of racing for each. Each begins with those it ran last time, goes on to new
 * ones from a random place, and ends with the others', starting where their last holders will arrive latest.
 */
export function inTurn<Job extends Sleeper>(due: Job[]): Job[] {
  const offset = Math.floor(Math.random() * due.length);
  const ranked = due.map((_, index) => {
    const job = due[(index + offset) % due.length];
    const claim = job.lastClaim;
    return { job, claim, group: -Math.sign(claim) };
  });
  return ranked.sort((a, b) => a.group - b.group || a.claim - b.claim).map(({ job }) => job);
}

/**
 * The first bodies start, and requests are served, while the rest wait. Waking jobs faster than the store answers
 * would only keep their attempts alive long enough to be costly to collect.
 */
function wakeInSlices(clock: Clock, due: Sleeper[]): void {
  let [woken, open] = [0, 0];
  let timer: unknown;
  const next = () => {
    clock.clearTimer(timer);
    let last: Promise<void> | undefined;
    for (const sleeper of due.slice(woken, (woken += SLICE))) last = sleeper.wake();
    if (woken >= due.length) return;
    void last!.then(() => --open < OPEN_SLICES && next());
    if (++open < OPEN_SLICES) clock.defer(next);
    else timer = clock.setTimer(next, PATIENCE);
  };
  next();
}
