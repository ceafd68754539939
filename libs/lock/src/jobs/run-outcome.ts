import type { GapReason, RunEnd, RunEntry } from './job-record.js';

/**
 * `claimed`: another instance has the tick. `superseded`: the fleet has moved on to a later one.
 * `key-clash`: a different job took it. `future-record`: the store's clock went back.
 */
export type SkipReason = GapReason | 'claimed' | 'superseded' | 'key-clash' | 'future-record';

interface Tick {
  key: string;
  scheduledAt: Date;
}

export interface RunInfo extends Tick {
  attempt: number;
  instance: string;
  manual: boolean;
  guarded: boolean;
  startedAt: Date;
}

export interface Ran extends RunInfo {
  status: RunEnd;
  endedAt: Date;
  /** What the body threw, or the signal's reason. */
  error?: unknown;
}

/** `deferred`: the tick is kept and runs later, on some instance. */
export interface NotRun extends Tick {
  status: 'skipped' | 'deferred';
  reason: SkipReason;
  holder?: string;
  /** For a clash, the two jobs. */
  detail?: string;
}

/** How one instance's attempt at one tick ended. */
export type RunOutcome = Ran | NotRun;

export type JobEvent =
  | RunOutcome
  | (RunInfo & { status: 'started'; fencingToken: number })
  | (Tick & { status: 'missed'; until: Date });

export function describe(
  key: string,
  { outcome, tick, attempt, instance, startedAt, endedAt, manual, unguarded }: RunEntry,
): Ran {
  return {
    status: outcome,
    key,
    scheduledAt: new Date(tick),
    attempt,
    instance,
    manual: manual === true,
    guarded: !unguarded,
    startedAt: new Date(startedAt),
    endedAt: new Date(endedAt),
  };
}
