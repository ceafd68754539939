import { instanceOf } from '../../locks/lease/owner.js';
import { quote } from '../../util/text.js';
import type { ScheduleSpec } from '../schedule/schedule.js';
import {
  type Claim,
  type JobRecord,
  type LogEntry,
  openClaim,
  type RunBegun,
  type RunEnd,
  type RunEntry,
  type SkipCause,
  startOf,
} from './job-record.js';

export interface HistoryEntry {
  outcome: RunEnd | SkipCause | 'running' | 'rescheduled';
  /** For a change of schedule: its time. */
  scheduledAt: Date;
  /** For ticks that did not run: the last of them. */
  until?: Date;
  instance?: string;
  attempt?: number;
  startedAt?: Date;
  endedAt?: Date;
  manual?: boolean;
  guarded?: boolean;
  error?: string;
  /** For a change of schedule: the new one and the old. */
  schedule?: ScheduleSpec;
  previousSchedule?: ScheduleSpec;
  /** The tick that the old schedule would have had before the new one's first. */
  droppedTick?: Date;
}

const WRONG = new Set(['failed', 'timed-out', 'interrupted', 'lease-lost', 'missed', 'store-down']);

export const wentWrong = ({ outcome }: { outcome: string }): boolean => WRONG.has(outcome);

export const begunBy = (claim: Claim): RunBegun => ({
  tick: claim.tick,
  attempt: claim.attempt,
  instance: instanceOf(claim.owner),
  startedAt: startOf(claim),
  manual: claim.manual && true,
});

/** The log entry for a run that ends now. */
export const entryFor = (run: RunBegun, outcome: RunEnd, now: number): RunEntry => ({
  outcome,
  ...run,
  endedAt: Math.max(run.startedAt, Math.floor(now)),
});

export const diedHolding = (instance: string): string =>
  `${quote(instance)} had died or gone silent, and its lock had not expired yet`;

function publicEntry(entry: LogEntry): HistoryEntry {
  const scheduledAt = new Date(entry.tick);
  if (entry.outcome === 'rescheduled') {
    const droppedTick = entry.dropped === undefined ? undefined : new Date(entry.dropped);
    return {
      outcome: entry.outcome,
      scheduledAt,
      schedule: entry.to,
      previousSchedule: entry.from,
      droppedTick,
    };
  }
  if ('until' in entry) {
    const range = { outcome: entry.outcome, scheduledAt, until: new Date(entry.until) };
    const { deadHolder: instance } = entry;
    return instance ? { ...range, instance, error: diedHolding(instance) } : range;
  }
  const { outcome, instance, attempt, startedAt, endedAt, manual = false, unguarded, error } = entry;
  return {
    outcome,
    scheduledAt,
    instance,
    attempt,
    startedAt: new Date(startedAt),
    endedAt: new Date(endedAt),
    manual,
    guarded: !unguarded,
    error,
  };
}

/** Newest first: the log, and what the record has not moved there yet. */
export function historyOf(
  record: JobRecord,
  leaseLeft: number,
  log: LogEntry[],
  now: number,
): HistoryEntry[] {
  const entries = log.map(publicEntry);
  if (record.gap) entries.push(publicEntry(record.gap));
  const claim = openClaim(record);
  // The log is read after the record, so the run may have ended in between.
  const isLogged = (open: Claim) =>
    open.reported || entries.some(({ startedAt }) => Number(startedAt) === startOf(open));
  if (claim && !isLogged(claim)) {
    const current = publicEntry(entryFor(begunBy(claim), 'interrupted', now));
    entries.push({ ...current, outcome: leaseLeft > 0 ? 'running' : 'interrupted', endedAt: undefined });
  }
  const time = (entry: HistoryEntry) => Number(entry.startedAt ?? entry.until ?? entry.scheduledAt);
  return entries.sort((a, b) => time(b) - time(a) || Number(b.endedAt ?? 0) - Number(a.endedAt ?? 0));
}
