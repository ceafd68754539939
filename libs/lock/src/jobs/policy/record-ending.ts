import { instanceOf } from '../../locks/lease/owner.js';
import { begunBy, entryFor } from '../record/history.js';
import { type Claim, lastSuccessAfter, openClaim, startOf } from '../record/job-record.js';
import { scheduleOf } from '../schedule/schedule.js';
import type { Situation } from './decide.js';
import type { RunReport } from './instance-state.js';
import type { RecordUpdate } from './record-update.js';
import { retryAfter } from './retry.js';

/** Tells the record how a run on this instance has ended. */
export function recordReport(update: RecordUpdate, report: RunReport): RecordUpdate {
  const { claim: own, entry, bodyStillRunning, retry, checkpointed } = report;
  const running = openClaim(update.record);
  // If another instance has already found the lease expired, it has also decided what follows.
  const held = own && running?.owner === own.owner ? running : undefined;
  // `cancel` came before the holder could hear of it. The history must not promise a continuation.
  const isHandoverCancelled = held?.cancelled && entry?.outcome === 'handed-over';
  if (entry) update.history.push(isHandoverCancelled ? { ...entry, outcome: 'cancelled' } : entry);
  if (entry?.outcome === 'succeeded') {
    const { tick, attempt } = entry;
    update.set({ lastSuccess: lastSuccessAfter(update.record, { tick, attempt, checkpointed }) });
  }
  if (held) {
    update.set(
      bodyStillRunning ? { claim: { ...held, reported: true } } : { running: undefined, progress: undefined },
    );
    if (retry && !held.reported && !held.cancelled) update.addRetry(retry);
  }
  update.delivers = 'report';
  return update;
}

/** Ends a claim whose lease has run out. */
export function recordCrash(update: RecordUpdate, dead: Claim, { now, policy }: Situation): RecordUpdate {
  if (!dead.reported) {
    blameHolder(update, dead, now);
    const entry = entryFor(begunBy(dead), 'interrupted', now);
    update.history.push(entry);
    update.discovered.push(entry);
    const retry = retryAfter(dead, 'interrupted', now, {
      ...policy,
      onCrash: dead.onCrash ?? policy.onCrash,
    });
    if (retry && !dead.cancelled) update.addRetry(retry);
  }
  return update.set({ running: undefined, progress: undefined });
}

/** The ticks since its last renewal were taken for overlaps, but nothing may have been running. */
function blameHolder(update: RecordUpdate, dead: Claim, now: number): void {
  const { gap } = update.record;
  if (gap?.outcome !== 'overlap') return;
  const schedule = scheduleOf(update.record.schedule);
  const first = Math.max(gap.tick, schedule.next(Math.max(now - dead.ttl, startOf(dead))));
  if (first > gap.until) return;
  update.set({ gap: first > gap.tick ? { ...gap, until: schedule.latest(gap.tick, first - 1) } : undefined });
  const missed = {
    outcome: 'missed' as const,
    tick: first,
    until: gap.until,
    deadHolder: instanceOf(dead.owner),
  };
  update.closeSkippedRange().history.push(missed);
  update.discovered.push(missed);
}
