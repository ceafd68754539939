import { instanceOf } from '../locks/lease/owner.js';
import { declarersOf, isAlive, jitterAmong, type Member } from './fleet/members.js';
import { MISSED_AFTER } from './policy/decide-ticks.js';
import { overwrittenSince, scheduleInForce } from './policy/schedule-in-force.js';
import { standingFailure } from './recent-failures.js';
import type { HistoryEntry } from './record/history.js';
import type { JobControl } from './record/job-control.js';
import {
  isAheadOfClock,
  type JobRecord,
  NO_TICK,
  openClaim,
  type PendingRun,
  type Progress,
} from './record/job-record.js';
import { scheduleOf, type ScheduleSpec } from './schedule/schedule.js';
import { Timetable } from './schedule/timetable.js';

export interface WaitingRun {
  /** `queued` is a tick that could not start when it was due. */
  reason: 'trigger' | 'rerun' | 'retry' | 'handover' | 'queued';
  /** Unset for a trigger, whose tick will be its start. */
  scheduledAt?: Date;
  attempt: number;
  /** The end of its back-off. */
  notBefore?: Date;
}

export interface JobStatus {
  key: string;
  /** Set if it is a stored schedule. */
  handler?: string;
  /** The one in force. */
  schedule: ScheduleSpec;
  /** That comes from `reschedule`, and not from the code or `schedule`. */
  rescheduled: boolean;
  /** The live instances that run it. If there is none, it does not run. */
  instances: string[];
  /** Those of them that have another schedule in their code. They follow the one in force. */
  disagreeing: { instance: string; schedule: ScheduleSpec }[];
  paused: boolean;
  /** Every live instance that has it has `disabled: true`. */
  disabled: boolean;
  /** The instance running it now. */
  holder?: string;
  /** What that run last gave to `progress`. */
  progress?: Progress;
  waiting: WaitingRun[];
  nextTick?: Date;
  /** A tick is well past due and no instance has dealt with it, or the job is stopped. */
  overdue: boolean;
  /** The ticks that no instance has dealt with, as when the fleet is down. Set while it is overdue for them. */
  owed?: { scheduledAt: Date; until: Date };
  /** Its record is ahead of the store's clock, which has stepped back. No tick runs until then, unless it is forgotten. */
  stoppedUntil?: Date;
  /** The newest entry of its history that has ended. */
  last?: HistoryEntry;
  /** What went wrong last, unless a run has succeeded since. A pause does not hide it. */
  failure?: HistoryEntry;
  /** When its last success ended. If that is not among the entries read, its tick. */
  lastSuccess?: Date;
  /** Its newest entries, if asked for. */
  history?: HistoryEntry[];
  /** Its record cannot be read, and why. It then counts as overdue, and the other fields say nothing. */
  error?: string;
}

/** A job as read from the store at one moment. */
export interface JobSnapshot {
  record: JobRecord;
  control: JobControl;
  leaseLeft: number;
  history: HistoryEntry[];
  now: number;
}

export function statusOf(key: string, job: JobSnapshot, members: Member[]): JobStatus {
  const { record, control, leaseLeft, history, now } = job;
  const declarers = declarersOf(key, members.filter(isAlive), control, record);
  const runners = declarers.filter(({ disabled }) => !disabled);
  const disabled = declarers.length > 0 && runners.length === 0;

  // The record can be behind: an instance is about to change it, or version 0.1.0 has written over it.
  const schedule = scheduleInForce(control, runners)?.schedule ?? scheduleOf(record.schedule);
  const since = schedule.is(record.schedule)
    ? record.since
    : (overwrittenSince(schedule, record, control) ?? now);
  const timetable = new Timetable(schedule, jitterAmong(key, runners));
  const owed = schedule.next(Math.max(record.tick, since));
  const nextTick = timetable.startOf(owed) > now ? owed : schedule.next(now);
  const isLate = timetable.startOf(owed) + MISSED_AFTER < now;

  const claim = openClaim(record);
  const holder = claim && leaseLeft > 0 ? instanceOf(claim.owner) : undefined;
  const lastSuccessfulTick = record.lastSuccess ? new Date(record.lastSuccess.tick) : undefined;
  const isStopped = isAheadOfClock(record, now);
  const isActive = !record.paused && !disabled;
  const owesTicks = isActive && !holder && isLate;
  return {
    key,
    handler: control.stored?.handler,
    schedule: schedule.spec,
    rescheduled: control.override !== undefined,
    instances: runners.map(({ member }) => member.instance),
    disagreeing: runners
      .filter((runner) => !schedule.is(runner.schedule))
      .map((runner) => ({ instance: runner.member.instance, schedule: runner.schedule })),
    paused: record.paused === true,
    disabled,
    holder,
    progress: holder ? record.progress : undefined,
    waiting: (record.due ?? []).map(waitingRun),
    nextTick: nextTick < Infinity && !disabled ? new Date(nextTick) : undefined,
    overdue: owesTicks || (isActive && isStopped),
    owed: owesTicks
      ? { scheduledAt: new Date(owed), until: new Date(schedule.latest(owed, now)) }
      : undefined,
    stoppedUntil: isStopped ? new Date(record.tick) : undefined,
    last: history.find(({ outcome }) => outcome !== 'running' && outcome !== 'rescheduled'),
    failure: standingFailure(history),
    lastSuccess: history.find(({ outcome }) => outcome === 'succeeded')?.endedAt ?? lastSuccessfulTick,
  };
}

function waitingRun(run: PendingRun): WaitingRun {
  const { tick, attempt, at } = run;
  return {
    reason: reasonOf(run),
    scheduledAt: tick === NO_TICK ? undefined : new Date(tick),
    attempt,
    notBefore: at > 0 && run.by === undefined ? new Date(at) : undefined,
  };
}

function reasonOf({ tick, attempt, manual, at, continues }: PendingRun): WaitingRun['reason'] {
  if (continues) return 'handover';
  if (tick === NO_TICK) return 'trigger';
  if (manual === 'rerun' && at === 0) return 'rerun';
  return attempt > 1 ? 'retry' : 'queued';
}

export const unreadableStatus = (key: string, error: string): JobStatus => ({
  key,
  schedule: { at: 0 },
  rescheduled: false,
  instances: [],
  disagreeing: [],
  paused: false,
  disabled: false,
  waiting: [],
  overdue: true,
  error,
});
