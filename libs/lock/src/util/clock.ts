import { performance } from 'node:perf_hooks';
import { setImmediate } from 'node:timers';

/** Time, injected so that tests can move it. */
export interface Clock {
  /** Milliseconds since the process began. They never step. */
  monotonic(): number;
  /** Milliseconds since 1970. */
  wall(): number;
  /** May fire early on a long delay, so callbacks check the time again. A test clock may fire a `routine` one late. */
  setTimer(callback: () => void, delay: number, routine?: boolean): unknown;
  clearTimer(timer: unknown): void;
  /** Runs the callback once this turn of the event loop has issued all its work. */
  defer(callback: () => void): void;
}

const LONGEST_TIMER = 2 ** 31 - 1;

export const systemClock: Clock = {
  monotonic: () => performance.now(),
  wall: () => Date.now(),
  setTimer: (callback, delay) => setTimeout(callback, Math.min(Math.max(Math.ceil(delay), 1), LONGEST_TIMER)),
  clearTimer: (timer) => clearTimeout(timer as NodeJS.Timeout),
  defer: (callback) => void setImmediate(callback),
};

/** The same, but it follows a test runner's fake timers if they are installed by now. A server's clock would not. */
export function clockOfTestRunner(): Clock {
  const { performance: mayBeFake } = globalThis;
  return { ...systemClock, monotonic: () => mayBeFake.now() };
}

export const sleep = (clock: Clock, delay: number): Promise<void> =>
  new Promise((resolve) => clock.setTimer(resolve, delay));

/** Settles as `work` does, or as `late` does once `limit` has passed, blocked or not. To wait for an answer, use `withTimeOut`. */
export function within<T>(
  clock: Clock,
  limit: number,
  work: Promise<T>,
  late: () => T | Promise<T>,
): Promise<T> {
  return new Promise((resolve, reject) => {
    let finished = false;
    const giveUp = () => {
      if (!finished) resolve(late());
    };
    // After a blocked event loop timers run before sockets are read: give a waiting reply its turn.
    const timer = clock.setTimer(() => clock.defer(giveUp), limit);
    const finish = () => {
      finished = true;
      clock.clearTimer(timer);
    };
    work.then(
      (value) => {
        finish();
        resolve(value);
      },
      (error: unknown) => {
        finish();
        reject(error);
      },
    );
  });
}

export const ignore = (): undefined => undefined;

/** Calls back once the monotonic clock has reached `deadline`, however far off. Returns a function that cancels. */
export function atDeadline(clock: Clock, deadline: number, callback: () => void): () => void {
  const check = () => {
    if (clock.monotonic() >= deadline) callback();
    else timer = clock.setTimer(check, deadline - clock.monotonic());
  };
  let timer = clock.setTimer(check, deadline - clock.monotonic());
  return () => clock.clearTimer(timer);
}
