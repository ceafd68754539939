import { isDeepStrictEqual } from 'node:util';
import { instanceOf } from '../../locks/lease/owner.js';
import {
  attemptOf,
  type Claim,
  type Forgotten,
  type JobRecord,
  NO_OWNER,
  NO_TICK,
  openClaim,
} from '../record/job-record.js';
import { claim } from './claim.js';
import { accountedUpTo, addImpliedTicks, decideTicks } from './decide-ticks.js';
import type { InstanceState, OfflineTicks } from './instance-state.js';
import type { JobPolicy } from './job-options.js';
import { RecordUpdate } from './record-update.js';
import { recordCrash, recordReport } from './record-ending.js';

/** Someone wants the job now: to call its method by hand, or to keep it from running. */
export type DirectRequest = 'call' | 'lock';

/** All that a decision rests on. */
export interface Situation {
  /** Unset if the store has none. */
  record: JobRecord | undefined;
  /** From the store's latest answer, never from a guess. */
  leaseExpired: boolean;
  /** On the store's clock. */
  now: number;
  policy: JobPolicy;
  state: InstanceState;
  request?: DirectRequest;
  /** False for a stored schedule that its handler has not admitted. What is due then has to wait. */
  mayClaim?: boolean;
  /** Needed only if there is no record. */
  forgotten?: Forgotten;
}

export interface Wait {
  wakeAt: number;
  /** Ticks are waiting for the current run to end. */
  hasBacklog?: boolean;
  /** A run has been ready since this time, and only its handler's `concurrency` holds it up. */
  needsRoomSince?: number;
}

/** How long `withJobLock` keeps the next turn after it last asked. Without it, runs that follow each other would starve it. */
const RESERVATION = 1000;

const DIRECT_ATTEMPTS = {
  call: { tick: NO_TICK, attempt: 1, manual: 'call' },
  // As reported, so that it never enters the history.
  lock: { tick: NO_TICK, attempt: 1, manual: 'call', lockOnly: true, reported: true },
} as const;

/**
 * The next step for one job on one instance: a write to try, or when to look again. It does no I/O and changes nothing.
 * An instance that is active already follows the record's schedule: `align.ts` sees to that.
 */
export function decide(situation: Situation): RecordUpdate | Wait {
  const { state, now, request } = situation;
  const update = new RecordUpdate(situation.record ?? newRecord(situation));
  if (state.active && state.environment === 'production') update.set({ production: true });
  addImpliedTicks(update, situation);
  // The record as it is being changed, not as it is stored.
  const { record } = update;
  const running = openClaim(record);

  // First, what has already happened.
  if (state.reports.length > 0) return recordReport(update, state.reports[0]);
  if (record.claim?.owner === state.nextOwner) return releaseUnused(update, record.claim, situation);
  const { progress } = state.currentRun ?? {};
  if (
    progress &&
    running?.owner === state.currentRun?.owner &&
    !isDeepStrictEqual(progress, record.progress)
  ) {
    return update.set({ progress });
  }
  if (state.standsBy) return { wakeAt: Infinity };
  if (state.offline) return recordOfflineTicks(update, state.offline, situation);
  if (running && situation.leaseExpired) return recordCrash(update, running, situation);

  // Then, what to start.
  const isRunning = running !== undefined || state.currentRun?.guarded === false;
  if (request && !isRunning) return claim(update, DIRECT_ATTEMPTS[request], situation);
  const { reservedUntil = 0 } = record;
  if (request === 'lock' && reservedUntil < now + RESERVATION / 2) {
    update.delivers = 'reservation';
    return update.set({ reservedUntil: Math.floor(now + RESERVATION) });
  }
  if (!state.active) return { wakeAt: Infinity };

  // A reservation that is too far ahead is from before a step of the clock.
  const isReserved = !isRunning && now < reservedUntil && reservedUntil <= now + 2 * RESERVATION;
  const isBusy = isRunning || isReserved;
  const allowed = isBusy
    ? []
    : update.pending.filter(({ manual, continues }) => manual || continues || !record.paused);
  const ready = allowed.find(({ at }) => at <= now);
  if (ready && situation.mayClaim !== false) return claim(update.removePending(ready), ready, situation);

  const onTicks = decideTicks(update, situation, { isBusy });
  if (onTicks instanceof RecordUpdate) return onTicks;

  if (!situation.record) return update;
  const backOffs = allowed.map(({ at }) => at).filter((at) => at > now);
  const wakeAt = Math.min(onTicks.wakeAt, ...backOffs, isReserved ? reservedUntil : Infinity);
  return { wakeAt, hasBacklog: onTicks.hasBacklog, needsRoomSince: ready && (ready.at || ready.tick) };
}

function newRecord({ state, now, forgotten = { token: 0, tick: 0 } }: Situation): JobRecord {
  // A tick that is ahead of the clock is left behind: that is what `forget` is advised for.
  const isKept = forgotten.tick <= now;
  return {
    rev: 0,
    tick: isKept ? forgotten.tick : 0,
    source: state.source,
    schedule: state.schedule.spec,
    // A direct call can come from an instance that has never started the job.
    since: state.started ? state.handledUpTo : Math.floor(now),
    tokenFloor: forgotten.token || undefined,
    lastSuccess: null,
  };
}

/** The claim is this instance's, but its answer came late or never, and the body did not start. */
function releaseUnused(update: RecordUpdate, unused: Claim, { now, policy, state }: Situation): RecordUpdate {
  const { tick, attempt, manual } = unused;
  // A peer that took the silence for a crash may have added a rerun of it.
  const others = update.pending.filter((pending) => pending.tick !== tick);
  update.set({ claim: { ...unused, owner: NO_OWNER }, running: undefined, due: others });

  if (unused.cancelled) return update.addCancelled(unused, instanceOf(unused.owner), now);
  const isFirstAttemptAtTick = !manual && attempt === 1;
  if (isFirstAttemptAtTick && state.offline && tick >= state.offline.first) {
    return state.offline.skipped ? update.skip('store-down', tick) : update;
  }
  const isSuperseded = state.timetable.startOf(state.schedule.next(tick)) <= now && !policy.catchUp?.all;
  if (isFirstAttemptAtTick && isSuperseded) return update.skipAndAnnounce('missed', tick);
  if (manual === 'call') return update;
  return update.set({ due: [{ ...attemptOf(unused), at: 0 }, ...others] });
}

function recordOfflineTicks(
  update: RecordUpdate,
  offline: OfflineTicks,
  { now, state }: Situation,
): RecordUpdate {
  const { schedule } = state;
  // An instance that booted without the store went by its own clock, which may be far ahead.
  const last = Math.min(offline.last, Math.floor(now));
  const firstOwed = schedule.next(accountedUpTo(update.record, offline.first - 1));
  const beforeOutage = Math.min(offline.first - 1, last);
  if (firstOwed <= beforeOutage) {
    update.skipAndAnnounce('missed', firstOwed, schedule.latest(firstOwed, beforeOutage));
  }
  const firstSkipped = Math.max(firstOwed, offline.first);
  if (offline.skipped && firstSkipped <= last) update.skip('store-down', firstSkipped, last);
  update.delivers = 'offline-ticks';
  return update.set({ tick: Math.max(update.record.tick, last) });
}
