import { type Declarer, isAlive } from '../fleet/members.js';
import type { JobControl } from '../record/job-control.js';
import type { JobRecord, ScheduleChange } from '../record/job-record.js';
import { type Schedule, scheduleOf } from '../schedule/schedule.js';
import { MISSED_AFTER } from './decide-ticks.js';
import { RecordUpdate } from './record-update.js';

export interface InForce {
  schedule: Schedule;
  /** Unset if it comes from `reschedule`. */
  chosenBy?: Declarer;
}

/** The rule: an override, or else the schedule of the live instance that declared the job last. */
export function scheduleInForce(
  { override }: JobControl,
  declarers: Declarer[],
  counts = isAlive,
): InForce | undefined {
  if (override) return { schedule: scheduleOf(override) };
  const chosenBy = declarers.findLast(({ member, disabled }) => !disabled && counts(member));
  return chosenBy && { schedule: scheduleOf(chosenBy.schedule), chosenBy };
}

/** When this schedule came into force, if it was the last to, whatever version 0.1.0 has written over it since. */
export const inForceSince = (schedule: Schedule, { changed }: JobControl): number | undefined =>
  changed && schedule.is(changed.to) ? changed.at : undefined;

interface Change {
  to: Schedule;
  at: number;
  /** An instance has been following the old schedule, and may be about to claim a tick of it. */
  isAttended: boolean;
}

/** Accounts for the old schedule's ticks up to the change, and puts the change in the history. */
export function changeSchedule(record: JobRecord, { to, at: wantedAt, isAttended }: Change): RecordUpdate {
  const update = new RecordUpdate(record);
  const at = Math.max(Math.floor(wantedAt), record.tick);
  const old = scheduleOf(record.schedule);
  const first = old.next(Math.max(record.tick, record.since));
  if (first <= at) {
    const last = old.latest(first, at);
    if (record.paused) update.skip('paused', first, last);
    else if (isAttended && at - last < MISSED_AFTER && !record.pausesAhead) {
      if (first < last) update.skipAndAnnounce('missed', first, old.latest(first, last - 1));
      update.set({ due: [...update.pending, { tick: last, attempt: 1, at: 0 }] });
    } else update.skipAndAnnounce('missed', first, last);
  }

  const change: ScheduleChange = { outcome: 'rescheduled', tick: at, until: at, from: old.spec, to: to.spec };
  if (old.next(at) < to.next(at) && !record.paused) change.dropped = old.next(at);
  update.closeSkippedRange().history.push(change);
  update.discovered.push(change);
  return update.set({ schedule: to.spec, since: at, tick: at, pausesAhead: undefined });
}
