import { type HistoryEntry, wentWrong } from './record/history.js';
import type { Schedule } from './schedule/schedule.js';

export interface Failure extends HistoryEntry {
  key: string;
}

const NEUTRAL = new Set(['running', 'rescheduled', 'paused', 'overlap', 'handed-over', 'cancelled']);

/** It says nothing about whether the job works. */
export const isNeutral = ({ outcome }: HistoryEntry): boolean => NEUTRAL.has(outcome);

/** The entry that went wrong, unless a run has succeeded since. `history` is newest first. */
export function standingFailure(history: HistoryEntry[]): HistoryEntry | undefined {
  const latest = history.find((entry) => !isNeutral(entry));
  return latest && wentWrong(latest) ? latest : undefined;
}

/** The last entry that went wrong of each tick, less the ticks that a later attempt has put right or is running. */
export function unresolved(history: HistoryEntry[], schedule: Schedule): HistoryEntry[] {
  const ticksRunLater = new Set<number>();
  const wrong: HistoryEntry[] = [];
  for (const entry of history.filter((one) => !isNeutral(one) || one.outcome === 'running')) {
    const left = withoutTicks(entry, ticksRunLater, schedule);
    if (left && wentWrong(left)) wrong.push(left);
    if (entry.startedAt) ticksRunLater.add(Number(entry.scheduledAt));
  }
  return wrong;
}

/** A range of ticks is run again from its end, so it shrinks from there. */
function withoutTicks(entry: HistoryEntry, ticks: Set<number>, schedule: Schedule): HistoryEntry | undefined {
  const first = Number(entry.scheduledAt);
  let last = Number(entry.until ?? first);
  // After a change of schedule, only the two ends of the range are known.
  const isOnSchedule = () => [first, last].every((tick) => schedule.next(tick - 1) === tick);
  while (ticks.has(last) && last > first) last = isOnSchedule() ? schedule.latest(first, last - 1) : first;
  if (ticks.has(last)) return undefined;
  return entry.until ? { ...entry, until: new Date(last) } : entry;
}
