import { instanceOf } from '../locks/owner.js';
import { entryFor, SETTLE } from './decide.js';
import type { Entry, GapReason, JobRecord, RunEnd } from './job-record.js';
import { scheduleOf, type ScheduleSpec } from './schedule.js';

export interface HistoryEntry {
  outcome: RunEnd | GapReason | 'running';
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
}

export interface JobStatus {
  key: string;
  schedule: ScheduleSpec;
  paused: boolean;
  /** The instance running it now. */
  holder?: string;
  nextTick?: Date;
  /** A tick is well past due and no instance has dealt with it. */
  overdue: boolean;
  /** The newest entry of its history that has ended. */
  last?: HistoryEntry;
  /** When it last succeeded, if that is among the entries read. */
  lastSuccess?: Date;
  /** Its newest entries, if asked for. */
  history?: HistoryEntry[];
}

function publicEntry(entry: Entry): HistoryEntry {
  const scheduledAt = new Date(entry.tick);
  if ('until' in entry) return { outcome: entry.outcome, scheduledAt, until: new Date(entry.until) };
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
export function historyOf(record: JobRecord, expiresIn: number, log: string[], now: number): HistoryEntry[] {
  // An entry whose answer was lost is written again, letter for letter.
  const entries = [...new Set(log)].map((text) => publicEntry(JSON.parse(text)));
  if (record.gap) entries.push(publicEntry(record.gap));
  const { claim } = record;
  if (
    record.running &&
    claim &&
    !claim.reported &&
    !entries.some(({ startedAt }) => Number(startedAt) * 1000 === claim.token)
  ) {
    const current = publicEntry(entryFor(claim, 'interrupted', now));
    entries.push({ ...current, outcome: expiresIn > 0 ? 'running' : 'interrupted', endedAt: undefined });
  }
  const time = (entry: HistoryEntry) => Number(entry.startedAt ?? entry.until);
  return entries.sort((a, b) => time(b) - time(a) || Number(b.endedAt ?? 0) - Number(a.endedAt ?? 0));
}

export function statusOf(
  key: string,
  record: JobRecord,
  expiresIn: number,
  history: HistoryEntry[],
  now: number,
): JobStatus {
  const schedule = scheduleOf(record.schedule);
  const holder = record.running && expiresIn > 0 ? instanceOf(record.claim!.owner) : undefined;
  const owed = schedule.next(Math.max(record.tick, record.since));
  const nextTick = owed > now ? owed : schedule.next(now);
  return {
    key,
    schedule: record.schedule,
    paused: record.paused === true,
    holder,
    nextTick: nextTick < Infinity ? new Date(nextTick) : undefined,
    overdue: !record.paused && !holder && owed + SETTLE < now,
    last: history.find(({ outcome }) => outcome !== 'running'),
    lastSuccess: history.find(({ outcome }) => outcome === 'succeeded')?.endedAt,
  };
}
