import type { RunBegun, RunEnd, RunEntry, SkipCause } from '../record/job-record.js';
import type { ScheduleSpec } from '../schedule/schedule.js';

/**
 * `claimed`: another instance has the tick. `superseded`: the fleet has moved on to a later one.
 * `key-clash`: a different job took it. `future-record`: the store's clock went back.
 * `error`: its record cannot be read, or the library has a bug.
 */
export type SkipReason = SkipCause | 'claimed' | 'superseded' | 'key-clash' | 'future-record' | 'error';

interface Tick {
  key: string;
  scheduledAt: Date;
  /** In `events`, for a stored schedule. */
  handler?: string;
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
  /** More about the reason, such as the two jobs of a clash. */
  detail?: string;
}

/** How one instance's attempt at one tick ended. */
export type RunOutcome = Ran | NotRun;

export type JobEvent =
  | RunOutcome
  | (RunInfo & { status: 'started'; fencingToken: number })
  | (Tick & { status: 'missed'; until: Date })
  | (Tick & { status: 'rescheduled'; schedule: ScheduleSpec });

export function runInfo(
  key: string,
  { tick, attempt, instance, startedAt, manual, unguarded }: RunBegun,
): RunInfo {
  return {
    key,
    scheduledAt: new Date(tick),
    attempt,
    instance,
    manual: manual === true,
    guarded: !unguarded,
    startedAt: new Date(startedAt),
  };
}

export const outcomeOf = (key: string, entry: RunEntry, error?: unknown): Ran =>
  Object.assign(runInfo(key, entry), { status: entry.outcome, endedAt: new Date(entry.endedAt), error });
