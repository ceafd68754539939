import { instanceOf } from '../../locks/lease/owner.js';
import { type JobRecord, openClaim, startOf } from '../record/job-record.js';
import { claim } from './claim.js';
import type { Situation, Wait } from './decide.js';
import type { JobPolicy } from './job-options.js';
import { MAX_PENDING, type RecordUpdate } from './record-update.js';

/** How long an instance that was not up for a tick leaves it to those that were, before calling it missed. */
export const MISSED_AFTER = 3000;
/** While a job runs, the ticks that it holds up are written this often at most. */
const BUSY_WRITE_INTERVAL = 1000;

/** Runs, queues or skips the ticks that are due. */
export function decideTicks(
  update: RecordUpdate,
  situation: Situation,
  { isBusy }: { isBusy: boolean },
): RecordUpdate | Wait {
  const { now, policy, state } = situation;
  const { record } = update;
  const { schedule, timetable } = state;
  const first = schedule.next(accountedUpTo(record, state.handledUpTo));
  const latestDue = timetable.latestDue(first, now);
  if (latestDue === undefined) return { wakeAt: timetable.startOf(first) };

  const moveTo = (to: number) => update.set({ tick: to, source: state.source });
  const [pause, ...laterPauses] = record.pausesAhead?.filter(({ until }) => until >= first) ?? [];
  if (pause && pause.tick <= first) {
    const pausesAhead = laterPauses.length > 0 ? laterPauses : undefined;
    return moveTo(pause.until).set({ pausesAhead }).skip('paused', first, pause.until);
  }
  const latest = pause ? schedule.latest(first, Math.min(pause.tick - 1, latestDue)) : latestDue;
  if (record.paused) return moveTo(latest).skip('paused', first, latest);

  const jitterDelay = timetable.startOf(latest) - latest;
  const catchUpFrom = policy.catchUp ? now - jitterDelay - policy.catchUp.within : Infinity;
  const tick = policy.catchUp?.all ? Math.min(Math.max(first, schedule.next(catchUpFrom)), latest) : latest;
  const wasUpForIt = timetable.startOf(tick) > state.handledUpTo;
  if (!wasUpForIt && tick < catchUpFrom) {
    const missedAt = Math.max(timetable.startOf(latest), Math.min(state.inTouchSince, now)) + MISSED_AFTER;
    return now < missedAt && !pause
      ? { wakeAt: missedAt }
      : moveTo(latest).skipAndAnnounce('missed', first, latest);
  }

  // Then the run did not cause an overlap. It is a retry or an earlier tick that was due at the same moment.
  const wasDueBeforeRun =
    isBusy && record.claim !== undefined && timetable.startOf(tick) <= startOf(record.claim);
  const isHeldUp = wasDueBeforeRun || (isBusy && isKeptForLock(record));
  if (isHeldUp && policy.catchUp?.all) return { wakeAt: Infinity, hasBacklog: true };

  const waitsItsTurn = isBusy
    ? wasDueBeforeRun && policy.handlerName !== undefined
    : situation.mayClaim === false;
  if (waitsItsTurn && update.pending.length >= MAX_PENDING) return { wakeAt: Infinity };

  moveTo(tick);
  if (first < tick) update.skipAndAnnounce('missed', first, schedule.latest(first, tick - 1));
  if (waitsItsTurn) {
    const waiting = { tick, attempt: 1, at: timetable.startOf(tick), by: instanceOf(state.nextOwner) };
    return update.set({ due: [...update.pending, waiting] });
  }
  if (!isBusy) return claim(update, { tick, attempt: 1 }, situation);
  // After an outage, the run that seems to be in the way may have ended long ago, unreported.
  const isOverlap = wasUpForIt && !wasDueBeforeRun && !state.keepsTick;
  return isOverlap && skipsOverlaps(record, policy) ? update.skip('overlap', tick) : queueTick(update, tick);
}

/**
 * A frequent job would otherwise be written at every tick of a long run, and a holder far from the store could never
 * get its report in between. So once a run has held up one tick, the next second's are implied by the record. They
 * are added to every update, and so stored with the next write that has a reason of its own.
 */
export function addImpliedTicks(update: RecordUpdate, { now, policy, state }: Situation): void {
  const { record } = update;
  const { schedule, timetable } = state;
  const running = openClaim(record);
  if (!running || !schedule.is(record.schedule) || state.standsBy) return;
  if (record.tick <= record.since || timetable.startOf(record.tick) <= startOf(running)) return;
  // A tick that was kept through an outage, or fell in a pause, is no overlap. Those are left to `decideTicks`.
  if (state.keepsTick || record.pausesAhead) return;
  const until = Math.min(now, timetable.startOf(record.tick) + BUSY_WRITE_INTERVAL - 1);
  for (let tick = schedule.next(record.tick); timetable.startOf(tick) <= until; tick = schedule.next(tick)) {
    update.set({ tick });
    if (record.paused) update.skip('paused', tick);
    else if (skipsOverlaps(record, policy)) update.skip('overlap', tick);
    else queueTick(update, tick);
  }
}

/** `withJobLock` has the job, or is about to. That is no run, so a tick waits for it. */
const isKeptForLock = (record: JobRecord): boolean =>
  Boolean(record.running ? record.claim?.lockOnly : record.reservedUntil);

const skipsOverlaps = (record: JobRecord, policy: JobPolicy): boolean =>
  policy.onOverlap === 'skip' && !isKeptForLock(record);

function queueTick(update: RecordUpdate, tick: number): RecordUpdate {
  const replaced = update.pending.find(({ queued }) => queued);
  if (replaced) update.removePending(replaced).skipAndAnnounce('overlap', replaced.tick);
  return update.set({ due: [...update.pending, { tick, attempt: 1, at: 0, queued: true }] });
}

/** The time up to which no tick is owed. A job owes nothing from before its first instance was up. */
export const accountedUpTo = (record: JobRecord, upSince: number): number =>
  Math.max(record.tick, Math.min(record.since, upSince));
