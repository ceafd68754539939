import { instanceOf } from '../locks/owner.js';
import { Draft, type Write } from './draft.js';
import type { JobPolicy } from './job-options.js';
import { type Claim, type Due, type JobRecord, type RunEntry, startOf, type Work } from './job-record.js';
import type { Schedule } from './schedule.js';

/** How long an instance that was not up for a tick leaves it to those that were, before calling it missed. */
export const SETTLE = 3000;

/** A run on this instance that has ended, or been given up on. */
export interface Report {
  /** Unset for a run that went ahead while the store was down. */
  claim?: Claim;
  /** Unset when it was reported before, and now only frees the job. */
  entry?: RunEntry;
  /** The body still runs, so the lease is left to expire. */
  stillRunning?: boolean;
  again?: Due;
}

/** What only this instance knows. */
export interface Local {
  source: string;
  schedule: Schedule;
  /** The id under which it will make its next claim. */
  owner: string;
  /** It was up for the ticks after this one, and has not dealt with them. */
  after: number;
  /** When it first read the record. */
  arrivedAt: number;
  /** False while stopped, disabled or shutting down. */
  active: boolean;
  /** The record has carried this instance's schedule. */
  announced: boolean;
  /** It has kept a tick through an outage. */
  deferred: boolean;
  /** The owner id of the run whose lease it is keeping. */
  running?: string;
  /** A body runs here without a claim. */
  unguarded: boolean;
  /** Someone is calling the method by hand. */
  called: boolean;
  reports: Report[];
  /** Ticks that it ran or skipped while the store was down. */
  offline?: { tick: number; until: number; skipped: boolean };
}

export type Decision = Write | { wakeAt: number };

/**
 * The next step for one job: every policy is here, and nothing here does I/O. `expired` must come from the store's
 * latest answer, never from a guess.
 */
export function decide(
  stored: JobRecord | undefined,
  expired: boolean,
  now: number,
  policy: JobPolicy,
  local: Local,
): Decision {
  const record = stored ?? {
    rev: 0,
    tick: 0,
    source: local.source,
    schedule: local.schedule.spec,
    since: local.after,
  };
  const draft = new Draft(record);

  if (local.reports.length) return report(draft, local.reports[0]);
  if (record.claim?.owner === local.owner) return handBack(draft, record.claim, now, policy, local);
  if (local.offline) return accountForOutage(draft, local.offline, now, local);
  if (record.running && expired) return interrupt(draft, record.claim!, now, policy);

  const busy = record.running || local.unguarded;
  if (local.called && !busy) return claim(draft, { tick: 0, attempt: 1, manual: 'call' }, now, policy, local);
  if (!local.active) return { wakeAt: Infinity };

  const due = busy ? [] : (record.due ?? []).filter(({ manual }) => manual || !record.paused);
  const ready = due.find(({ at }) => at <= now);
  if (ready) {
    return claim(
      draft.set({ due: record.due!.filter((other) => other !== ready) }),
      ready,
      now,
      policy,
      local,
    );
  }

  const step = onTicks(draft, now, policy, local, Boolean(busy));
  if (!('wakeAt' in step)) return step;
  if (!stored || (!local.announced && !isOwnSchedule(record, local))) {
    return draft.set(ownSchedule(record, local)).write();
  }
  return { wakeAt: Math.min(step.wakeAt, ...due.map(({ at }) => at)) };
}

function onTicks(draft: Draft, now: number, policy: JobPolicy, local: Local, busy: boolean): Decision {
  const { record } = draft;
  const { schedule } = local;
  const first = schedule.next(accountedUpTo(record, local));
  if (first > now) return { wakeAt: first };

  const latest = schedule.latest(first, now);
  const oldest = policy.catchUp ? now - policy.catchUp.within : Infinity;
  const tick = policy.catchUp?.all ? Math.min(Math.max(first, schedule.next(oldest)), latest) : latest;
  const witnessed = tick > local.after;
  const moveTo = (to: number) =>
    draft.set({ tick: to, source: local.source }).set(ownSchedule(record, local));

  if (record.paused) return moveTo(latest).gap('paused', first, latest).write();
  if (!witnessed && tick < oldest) {
    const settledAt = Math.max(latest, local.arrivedAt) + SETTLE;
    return now < settledAt ? { wakeAt: settledAt } : moveTo(latest).gap('missed', first, latest).write();
  }
  // Working through a backlog: this tick was due before the current run began.
  if (busy && policy.catchUp?.all && record.claim && tick <= startOf(record.claim)) {
    return { wakeAt: Infinity };
  }

  moveTo(tick);
  if (first < tick) draft.gap('missed', first, schedule.latest(first, tick - 1));
  if (!busy) return claim(draft, { tick, attempt: 1 }, now, policy, local);
  // After an outage the run that seems to be in the way may have ended long ago, unreported.
  if (policy.onOverlap === 'skip' && witnessed && !local.deferred) {
    return draft.gap('overlap', tick, tick).write();
  }

  const replaced = record.due?.find(({ queued }) => queued);
  if (replaced) draft.gap('overlap', replaced.tick, replaced.tick, true);
  return draft
    .set({
      due: [
        ...(record.due ?? []).filter((other) => other !== replaced),
        { tick, attempt: 1, at: 0, queued: true },
      ],
    })
    .write();
}

function claim(draft: Draft, work: Work, now: number, policy: JobPolicy, local: Local): Write {
  let startedAt = Math.max(Math.floor(now), draft.record.claim ? startOf(draft.record.claim) + 1 : 0);
  // A manual run's tick is its start. It must equal no real tick, or commitOnce would take one for the other.
  if (!work.tick && local.schedule.next(startedAt - 1) === startedAt) startedAt++;
  const { tick, attempt, manual, crashed } = work;
  draft.start = {
    tick: tick || startedAt,
    attempt,
    manual,
    crashed,
    owner: local.owner,
    token: startedAt * 1000,
    ttl: policy.ttl,
  };
  return draft.closeGap().set({ claim: draft.start, running: true }).write();
}

function report(draft: Draft, { claim: mine, entry, stillRunning, again }: Report): Write {
  const { claim: current, running } = draft.record;
  if (entry) draft.log.push(entry);
  // If another instance has already found the lease expired, it has also decided what follows.
  if (mine && running && current?.owner === mine.owner) {
    draft.set(stillRunning ? { claim: { ...current, reported: true } } : { running: undefined });
    if (again && !current.reported) draft.later(again);
  }
  return draft.write('report');
}

/** The claim is this instance's, but its answer came late or never, and the body did not start. */
function handBack(draft: Draft, unstarted: Claim, now: number, policy: JobPolicy, local: Local): Write {
  const { tick, attempt, manual, crashed } = unstarted;
  const scheduled = !manual && attempt === 1;
  draft.set({
    claim: { ...unstarted, owner: '' },
    running: undefined,
    due: draft.record.due?.filter((due) => due.tick !== tick),
  });
  if (scheduled && local.offline && tick >= local.offline.tick) {
    if (local.offline.skipped) draft.gap('store-down', tick, tick);
  } else if (scheduled && local.schedule.next(tick) <= now && !policy.catchUp?.all) {
    draft.gap('missed', tick, tick);
  } else if (manual !== 'call') {
    draft.set({ due: [{ tick, attempt, manual, crashed, at: 0 }, ...(draft.record.due ?? [])] });
  }
  return draft.write();
}

function accountForOutage(
  draft: Draft,
  offline: NonNullable<Local['offline']>,
  now: number,
  local: Local,
): Write {
  // An instance that booted without the store went by its own clock, which may be far ahead.
  const until = Math.min(offline.until, Math.floor(now));
  const first = local.schedule.next(accountedUpTo(draft.record, { ...local, after: offline.tick - 1 }));
  const before = Math.min(offline.tick - 1, until);
  if (first <= before) draft.gap('missed', first, local.schedule.latest(first, before));
  const from = Math.max(first, offline.tick);
  if (offline.skipped && from <= until) draft.gap('store-down', from, until);
  return draft.set({ tick: Math.max(draft.record.tick, until) }).write('offline');
}

function interrupt(draft: Draft, dead: Claim, now: number, policy: JobPolicy): Write {
  draft.set({ running: undefined });
  if (!dead.reported) {
    const entry = entryFor(dead, 'interrupted', now);
    draft.log.push(entry);
    draft.found.push(entry);
    const again = followUp(dead, 'interrupted', now, policy);
    if (again) draft.later(again);
  }
  return draft.write();
}

/** A tick is run again after one crash only, so that a job that kills its process cannot take down the fleet. */
export function followUp(
  { tick, attempt, manual, crashed }: Work,
  outcome: RunEntry['outcome'],
  now: number,
  policy: JobPolicy,
): Due | undefined {
  if (outcome === 'succeeded' || manual === 'call') return undefined;
  const next = { tick, attempt: attempt + 1, manual, crashed };
  if (outcome === 'interrupted' || outcome === 'lease-lost') {
    return policy.onCrash === 'rerun' && !crashed ? { ...next, crashed: true, at: 0 } : undefined;
  }
  const failures = attempt - (crashed ? 1 : 0);
  if (failures > policy.retries.times) return undefined;
  const { backoff } = policy.retries;
  return {
    ...next,
    at: Math.ceil(now + Math.min(backoff * 2 ** (failures - 1), Math.max(backoff, 3_600_000))),
  };
}

export function entryFor(run: Claim, outcome: RunEntry['outcome'], now: number): RunEntry {
  const startedAt = startOf(run);
  return {
    outcome,
    tick: run.tick,
    attempt: run.attempt,
    instance: instanceOf(run.owner),
    startedAt,
    endedAt: Math.max(startedAt, Math.floor(now)),
    manual: run.manual && true,
  };
}

const isOwnSchedule = (record: JobRecord, local: Local) => local.schedule.is(record.schedule);

const ownSchedule = (record: JobRecord, local: Local) =>
  isOwnSchedule(record, local) ? {} : { schedule: local.schedule.spec, since: local.after };

/** A schedule owes nothing for the time before it was deployed. */
const accountedUpTo = (record: JobRecord, local: Local) =>
  Math.max(record.tick, isOwnSchedule(record, local) ? Math.min(record.since, local.after) : local.after);
