import cronstrue from 'cronstrue';
import ms from 'ms';
import type { JobStatus } from '../jobs/job-status.js';
import { wentWrong } from '../jobs/record/history.js';
import type { ScheduleSpec } from '../jobs/schedule/schedule.js';

export function scheduleInWords(schedule: ScheduleSpec): string {
  if ('at' in schedule) return `Once, at ${new Date(schedule.at).toISOString()}`;
  if ('cron' in schedule) {
    return `${cronstrue.toString(schedule.cron, { use24HourTimeFormat: true, throwExceptionOnParseError: false })} (${schedule.zone})`;
  }
  const rounded = ms(schedule.every, { long: true });
  return `Every ${ms(rounded as ms.StringValue) === schedule.every ? rounded : `${schedule.every / 1000} seconds`}`;
}

/** For a job that cannot run, the cause stands where its schedule would. */
export function scheduleOrError({ error, stoppedUntil, schedule }: JobStatus): string {
  if (!stoppedUntil) return error ?? scheduleInWords(schedule);
  return `Stopped until ${stoppedUntil.toISOString()}, because the store's clock stepped back; forget the job to start it now`;
}

export function stateOf({ error, overdue, paused, disabled, holder }: JobStatus) {
  if (error) return 'unreadable';
  if (overdue) return 'overdue';
  if (paused) return 'paused';
  if (holder) return 'running';
  return disabled ? 'disabled' : 'idle';
}

export const needsAttention = ({ overdue, last }: JobStatus): boolean =>
  overdue || (last !== undefined && wentWrong(last));
