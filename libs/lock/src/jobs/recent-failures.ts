import { type HistoryEntry, wentWrong } from './record/history.js';

export interface Failure extends HistoryEntry {
  key: string;
}

/** Outcomes that say nothing about whether a job works. */
const NEUTRAL = new Set(['running', 'rescheduled', 'paused', 'overlap', 'handed-over', 'cancelled']);

/** The entry that went wrong, unless a run has succeeded since. `history` is newest first. */
export function standingFailure(history: HistoryEntry[]): HistoryEntry | undefined {
  const latest = history.find(({ outcome }) => !NEUTRAL.has(outcome));
  return latest && wentWrong(latest) ? latest : undefined;
}

/** The last entry that went wrong of each tick, less the ticks that a later attempt has put right. */
export function unresolved(history: HistoryEntry[]): HistoryEntry[] {
  const settled = new Set<number>();
  return history.filter((entry) => {
    const tick = Number(entry.scheduledAt);
    const isRange = entry.until !== undefined && entry.until > entry.scheduledAt;
    if (NEUTRAL.has(entry.outcome) || (settled.has(tick) && !isRange)) return false;
    settled.add(tick);
    return wentWrong(entry);
  });
}
