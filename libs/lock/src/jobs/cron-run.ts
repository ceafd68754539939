import type { Holding } from '../locks/lock-handle.js';
import { Scope } from '../locks/scope.js';

export interface CronRun extends Holding {
  readonly key: string;
  /** The tick, the same on every instance. For a manual run, its start. */
  readonly scheduledAt: Date;
  /** From 1. */
  readonly attempt: number;
}

export interface RunContext {
  run: CronRun;
  /** False once the body has ended: work that it left behind is no longer part of the run. */
  open: boolean;
}

export const runScope = new Scope<RunContext>();

/** The run of the job whose body called this code. */
export const currentRun = (): CronRun | undefined =>
  runScope.current?.open ? runScope.current.run : undefined;

export function cronRun(key: string, tick: number, attempt: number, lease: Holding): CronRun {
  return {
    key,
    scheduledAt: new Date(tick),
    attempt,
    fencingToken: lease.fencingToken,
    guarded: lease.guarded,
    get signal() {
      return lease.signal;
    },
    assertHeld: () => lease.assertHeld(),
  };
}

/** For a method called on an object that no app manages, as in a unit test. */
export const inertRun = (key: string): CronRun =>
  cronRun(key, Date.now(), 1, {
    fencingToken: 0,
    guarded: false,
    signal: new AbortController().signal,
    assertHeld() {},
  });
