import { MAX_BATCH } from '../../stores/client/batcher.js';
import type { StoreClock } from '../../stores/client/store-clock.js';
import type { Clock } from '../../util/clock.js';
import { TimerQueue } from '../../util/timer-queue.js';

const OPEN_SLICES = 2;
/** How long the next slice waits for an answer to those before it, so that a far store or a stuck job delays little. */
const SLICE_PATIENCE = 4;
/** How far the estimate of the store's time may move before the timers are set again. */
const TOLERATED_DRIFT = 2;

export interface Wakeable {
  readonly lastClaim: { startedAt: number; ranHere: boolean } | undefined;
  /** Resolves once the store has answered. Never rejects. */
  wake(): Promise<void>;
}

/** Timers on the store's clock. */
export class StoreTimers<Item> extends TimerQueue<Item> {
  private drift = 0;

  /** A timer set before the estimate moved forward would be late. One that is early just sets itself again. */
  clockMoved(step: number): void {
    this.drift += step;
    if (Math.abs(this.drift) < TOLERATED_DRIFT) return;
    this.drift = 0;
    this.restartTimer();
  }
}

/** Wakes the jobs in this instance's code. */
export class Dispatcher extends StoreTimers<Wakeable> {
  constructor(time: Pick<StoreClock, 'now'>, clock: Clock) {
    super(
      clock,
      () => time.now(),
      (due) => wakeInSlices(clock, inAskingOrder(due)),
    );
  }
}

/**
 * For speed when many jobs are due at once: instances share them instead of racing for each. Each begins with those
 * it ran last time, goes on to new ones from a random place, and ends with the others', in the reverse of their order.
 */
export function inAskingOrder<Job extends Wakeable>(due: Job[]): Job[] {
  const offset = Math.floor(Math.random() * due.length);
  const jobs = [...due.slice(offset), ...due.slice(0, offset)].map((job) => ({ job, claim: job.lastClaim }));
  const byStart = (a: (typeof jobs)[number], b: (typeof jobs)[number]) =>
    a.claim!.startedAt - b.claim!.startedAt;
  const own = jobs.filter(({ claim }) => claim?.ranHere).sort(byStart);
  const neverRun = jobs.filter(({ claim }) => !claim);
  const others = jobs.filter(({ claim }) => claim && !claim.ranHere).sort((a, b) => byStart(b, a));
  return [...own, ...neverRun, ...others].map(({ job }) => job);
}

/**
 * For speed when many jobs are due at once: wakes one batch at a time, as fast as the store answers. The first bodies
 * start, and requests are served, while the rest wait.
 */
function wakeInSlices(clock: Clock, due: Wakeable[]): void {
  let woken = 0;
  let unanswered = 0;
  let patienceTimer: unknown;
  const onAnswered = () => {
    unanswered--;
    if (unanswered < OPEN_SLICES) wakeSlice();
  };
  const wakeSlice = () => {
    clock.clearTimer(patienceTimer);
    const answers = due.slice(woken, woken + MAX_BATCH).map((job) => job.wake());
    woken += answers.length;
    if (woken === due.length) return;
    unanswered++;
    void answers.at(-1)!.then(onAnswered);
    if (unanswered < OPEN_SLICES) clock.defer(wakeSlice);
    else patienceTimer = clock.setTimer(wakeSlice, SLICE_PATIENCE);
  };
  wakeSlice();
}
