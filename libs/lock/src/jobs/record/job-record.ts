import { CLOCK_STEP } from '../../stores/client/store-clock.js';
import type { ScheduleSpec } from '../schedule/schedule.js';

/** One attempt at one tick. */
export interface Attempt {
  /** `NO_TICK` for a trigger or a direct call, until it starts. */
  tick: number;
  /** From 1. */
  attempt: number;
  /** Asked for by a person or by code, not by the schedule: `trigger` and `rerun` wait their turn, a `call` does not. */
  manual?: 'trigger' | 'rerun' | 'call';
  /** It has already been run again after a crash. */
  crashed?: true;
  /** How many of the attempts before it were ended by a shutdown, and so do not count as failures. */
  handovers?: number;
  /** It continues a run that a shutdown ended, and so goes ahead during a pause, as that run would have. */
  continues?: true;
}

/** Without what a claim or a pending run adds to it. */
export const attemptOf = ({ tick, attempt, manual, crashed, handovers, continues }: Attempt): Attempt => ({
  tick,
  attempt,
  manual,
  crashed,
  handovers,
  continues,
});

export const NO_TICK = 0;

/** The right of one instance to run one attempt. */
export interface Claim extends Attempt {
  owner: string;
  /** Its start in microseconds, unless that would not be higher than the token before. */
  token: number;
  /** Only where the token does not tell. */
  startedAt?: number;
  ttl: number;
  /** Its outcome is in the history already; only its lease is still running out. */
  reported?: true;
  /** From the job's options, for whoever finds the holder dead and does not have the job. */
  onCrash?: 'rerun';
  /** Its holder is to stop, and no further attempt follows. */
  cancelled?: true;
  /** It is no run: `withJobLock` is keeping the job from running. */
  lockOnly?: true;
}

/** The owner of a claim that was released without a run. */
export const NO_OWNER = '';

/** An attempt that waits for the job to be free. */
export interface PendingRun extends Attempt {
  /** Not before this time. */
  at: number;
  /** A tick that found the job running. A later one that has to wait takes its place. */
  queued?: true;
  /** For a tick that waits for room in its handler: the instance that found none. */
  by?: string;
}

export type RunEnd =
  'succeeded' | 'failed' | 'timed-out' | 'interrupted' | 'lease-lost' | 'handed-over' | 'cancelled';
export type SkipCause = 'overlap' | 'paused' | 'missed' | 'store-down';

/** Consecutive ticks that did not run, for one reason. */
export interface SkippedRange {
  outcome: SkipCause;
  tick: number;
  until: number;
  /** For missed ticks: the instance that had died holding the job. */
  deadHolder?: string;
}

export interface RunEntry {
  outcome: RunEnd;
  tick: number;
  attempt: number;
  instance: string;
  startedAt: number;
  endedAt: number;
  manual?: true;
  unguarded?: true;
  error?: string;
}

/** What is known of a run before it ends. */
export type RunBegun = Omit<RunEntry, 'outcome' | 'endedAt' | 'error'>;

/** `tick` and `until` are both the time of the change, because version 0.1.0 reads it as a skipped range. */
export interface ScheduleChange {
  outcome: 'rescheduled';
  tick: number;
  until: number;
  from: ScheduleSpec;
  to: ScheduleSpec;
  /** The old schedule's next tick, if that comes before the new one's. */
  dropped?: number;
}

export type LogEntry = SkippedRange | RunEntry | ScheduleChange;

export interface Progress {
  done: number;
  total?: number;
}

export interface Success {
  tick: number;
  attempt: number;
  checkpointed?: true;
}

/** Everything the fleet agrees on about one job. Times are the store's. docs/stored-format.md describes it. */
export interface JobRecord {
  rev: number;
  /** Every tick up to this one is accounted for. It only moves forward. */
  tick: number;
  /** The app and method that last moved `tick`. Used to warn when two jobs have the same key. */
  source: string;
  schedule: ScheduleSpec;
  /** Ticks of this schedule up to here predate its deploy, and are not missed. */
  since: number;
  /** The latest claim, kept after it ends. */
  claim?: Claim;
  running?: true;
  due?: PendingRun[];
  /** The latest skipped range. It may still grow, so it is not in the log yet. */
  gap?: SkippedRange;
  paused?: true;
  pausedAt?: number;
  /** Pauses that have ended but that `tick` has not reached, because ticks from before them are still owed. */
  pausesAhead?: SkippedRange[];
  /** Until the first claim: the highest token of a job that was forgotten, which may have been this one. */
  tokenFloor?: number;
  /** Whether production has taken the job on. Unset if that is not known here: `JobControl` then tells. */
  production?: boolean;
  /** Of the latest tick that succeeded. Null if none has; unset if that is not known here, and the history then tells. */
  lastSuccess?: Success | null;
  /** `withJobLock` is waiting. Until this time it has the next turn. */
  reservedUntil?: number;
  /** Of the open claim. */
  progress?: Progress;
  /** The fleet has put `schedule` in force. Version 0.1.0 drops this when it writes its own. */
  agreed?: true;
  /** For a stored schedule: the `version` of its definition that is in force. 0 once it is unscheduled. */
  version?: number;
}

/**
 * The highest token and tick of any job that was forgotten. A new record starts from them, because the store's clock
 * can step back, and an instance may still be keeping a tick that the forgotten record had accounted for.
 */
export interface Forgotten {
  token: number;
  tick: number;
}

export const startOf = (claim: Claim): number => claim.startedAt ?? Math.floor(claim.token / 1000);

export const highestToken = (record: JobRecord): number => record.claim?.token ?? record.tokenFloor ?? 0;

/** The claim that is open, whether or not its lease has run out. */
export const openClaim = (record: JobRecord | undefined): Claim | undefined =>
  record?.running ? record.claim : undefined;

/**
 * Equal records must be equal text, because writes compare text. So known fields come first, in this order, and then
 * any that a later release has added. For speed, they are named one by one: a spread takes several times as long.
 */
export function copyOf(record: JobRecord): JobRecord {
  const copy = {
    rev: record.rev,
    tick: record.tick,
    source: record.source,
    schedule: record.schedule,
    since: record.since,
    claim: record.claim,
    running: record.running,
    due: record.due,
    gap: record.gap,
    paused: record.paused,
    pausedAt: record.pausedAt,
    pausesAhead: record.pausesAhead,
    tokenFloor: record.tokenFloor,
    production: record.production,
    lastSuccess: record.lastSuccess,
    progress: record.progress,
    agreed: record.agreed,
    version: record.version,
    reservedUntil: record.reservedUntil,
  } satisfies Record<keyof JobRecord, unknown>;
  for (const field in record) if (!(field in copy)) Reflect.set(copy, field, Reflect.get(record, field));
  return copy;
}

/** A copy as the next write. */
export function revised(record: JobRecord, changes?: Partial<JobRecord>): JobRecord {
  const copy = Object.assign(copyOf(record), changes);
  copy.rev = record.rev + 1;
  return copy;
}

/** `lastSuccess` once this attempt has succeeded. It never goes back to an earlier tick, and if it is unknown it stays so. */
export function lastSuccessAfter({ lastSuccess }: JobRecord, success: Success): JobRecord['lastSuccess'] {
  if (lastSuccess === undefined) return undefined;
  return lastSuccess && lastSuccess.tick > success.tick ? lastSuccess : success;
}

export const isNewer = (a: JobRecord, b: JobRecord): boolean =>
  a.tick === b.tick ? a.rev > b.rev : a.tick > b.tick;

/** The store's clock has stepped back, and no tick runs until it has caught up with the record. */
export const isAheadOfClock = (record: JobRecord, now: number): boolean => record.tick > now + CLOCK_STEP;

export const recordKey = (job: string): string => `job:${job}`;
