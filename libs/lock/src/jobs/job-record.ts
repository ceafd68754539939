import type { ScheduleSpec } from './schedule.js';

/** A tick to run. */
export interface Work {
  tick: number;
  attempt: number;
  /** Asked for by a person or by code, not by the schedule: `trigger` and `rerun` wait their turn, a `call` does not. */
  manual?: 'trigger' | 'rerun' | 'call';
  /** It has already been run again after a crash. */
  crashed?: true;
}

export interface Claim extends Work {
  owner: string;
  token: number;
  ttl: number;
  /** Its outcome is in the history already; only its lease is still running out. */
  reported?: true;
}

export interface Due extends Work {
  at: number;
  /** Waiting for the current run to end. A later tick takes its place. */
  queued?: true;
}

export type RunEnd = 'succeeded' | 'failed' | 'timed-out' | 'interrupted' | 'lease-lost';
export type GapReason = 'overlap' | 'paused' | 'missed' | 'store-down';

/** Consecutive ticks that did not run, for one reason. */
export interface Gap {
  outcome: GapReason;
  tick: number;
  until: number;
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

export type Entry = Gap | RunEntry;

/** Everything the fleet agrees on about one job. Times are the store's. docs/stores.md describes it. */
export interface JobRecord {
  rev: number;
  /** Every tick up to this one is accounted for. It only moves forward. */
  tick: number;
  /** The app and method that last moved `tick`, to expose two jobs under one key. */
  source: string;
  schedule: ScheduleSpec;
  /** Ticks of this schedule up to here predate its deploy, and are not missed. */
  since: number;
  /** The latest claim, kept after it ends. */
  claim?: Claim;
  running?: true;
  due?: Due[];
  /** The latest gap. It may still grow, so it is not in the log yet. */
  gap?: Gap;
  paused?: true;
}

/** A token is its claim's time in microseconds, at least a millisecond after the one before. */
export const startOf = (claim: Claim): number => Math.floor(claim.token / 1000);

/** Every field, in a fixed order: equal records are then equal text, and all have one shape for the compiler. */
function copyRecord({
  rev,
  tick,
  source,
  schedule,
  since,
  claim,
  running,
  due,
  gap,
  paused,
}: JobRecord): JobRecord {
  return {
    rev,
    tick,
    source,
    schedule,
    since,
    claim,
    running,
    due: due?.length ? due : undefined,
    gap,
    paused,
  };
}

export const encodeRecord = (record: JobRecord): string => JSON.stringify(copyRecord(record));

export function revised(record: JobRecord, changes?: Partial<JobRecord>): JobRecord {
  const next = Object.assign(copyRecord(record), changes);
  next.rev++;
  return next;
}

export const isNewer = (a: JobRecord, b: JobRecord | undefined): boolean =>
  !b || (a.tick - b.tick || a.rev - b.rev) > 0;

export const recordKey = (job: string): string => `job:${job}`;
