import { type Declarer, isAlive, jitterAmong } from '../fleet/members.js';
import { givenSchedule, type JobControl } from '../record/job-control.js';
import type { JobRecord, ScheduleChange } from '../record/job-record.js';
import { type Schedule, scheduleOf } from '../schedule/schedule.js';
import { type Jitter, Timetable } from '../schedule/timetable.js';
import { MISSED_AFTER } from './decide-ticks.js';
import { RecordUpdate } from './record-update.js';

export interface InForce {
  schedule: Schedule;
  /** Unset if it comes from `reschedule` or `schedule`. */
  chosenBy?: Declarer;
}

/** The rule: an override, else a stored schedule, else that of the live instance that declared the job last. */
export function scheduleInForce(
  control: JobControl,
  declarers: Declarer[],
  countsAsAlive = ({ member }: Declarer) => isAlive(member),
): InForce | undefined {
  const given = givenSchedule(control);
  if (given) return { schedule: scheduleOf(given) };
  const chosenBy = declarers.findLast((declarer) => !declarer.disabled && countsAsAlive(declarer));
  return chosenBy && { schedule: scheduleOf(chosenBy.schedule), chosenBy };
}

/** If this schedule is in force, and version 0.1.0 has merely written its own over it: since when it has been. */
export function overwrittenSince(
  schedule: Schedule,
  record: JobRecord,
  { changed }: JobControl,
): number | undefined {
  return !record.agreed && changed && schedule.is(changed.to) ? changed.at : undefined;
}

/** Undoes such a write. That is no change of schedule. */
export const restoreSchedule = (record: JobRecord, { spec }: Schedule, since: number): RecordUpdate =>
  new RecordUpdate(record).set({ schedule: spec, since, agreed: true });

export interface Change {
  to: Schedule;
  at: number;
  /** An instance has been following the old schedule, and may be about to claim a tick of it. */
  isAttended: boolean;
  jitter?: Jitter;
}

/** A change by a command. `declarers` are the live instances that have the job. */
export const changeAmong = (declarers: Declarer[], job: string, to: Schedule, at: number): Change => ({
  to,
  at,
  isAttended: declarers.some(({ disabled }) => !disabled),
  jitter: jitterAmong(job, declarers),
});

/** Accounts for the old schedule's ticks up to the change, and puts the change in the history. */
export function changeSchedule(
  record: JobRecord,
  { to, at: wantedAt, isAttended, jitter }: Change,
): RecordUpdate {
  const update = new RecordUpdate(record);
  const at = Math.max(Math.floor(wantedAt), record.tick);
  const old = scheduleOf(record.schedule);
  const first = old.next(Math.max(record.tick, record.since));
  if (first <= at) {
    const last = old.latest(first, at);
    const start = new Timetable(old, jitter).startOf(last);
    const isStillToRun = at < start + (isAttended ? MISSED_AFTER : 0);
    if (record.paused) update.skip('paused', first, last);
    else if (isStillToRun && !record.pausesAhead) {
      if (first < last) update.skipAndAnnounce('missed', first, old.latest(first, last - 1));
      update.set({ due: [...update.pending, { tick: last, attempt: 1, at: start }] });
    } else update.skipAndAnnounce('missed', first, last);
  }

  const change: ScheduleChange = { outcome: 'rescheduled', tick: at, until: at, from: old.spec, to: to.spec };
  if (old.next(at) < to.next(at) && !record.paused) change.dropped = old.next(at);
  update.closeSkippedRange().history.push(change);
  update.discovered.push(change);
  return update.set({ schedule: to.spec, since: at, agreed: true, tick: at, pausesAhead: undefined });
}
