import cronstrue from 'cronstrue';
import ms from 'ms';
import type { JobStatus } from '../jobs/job-status.js';
import { wentWrong } from '../jobs/record/history.js';
import type { ScheduleSpec } from '../jobs/schedule/schedule.js';
import { quote } from '../util/text.js';

export function scheduleInWords(schedule: ScheduleSpec): string {
  if ('at' in schedule) return `Once, at ${new Date(schedule.at).toISOString()}`;
  if ('cron' in schedule) {
    return `${cronstrue.toString(schedule.cron, { use24HourTimeFormat: true, throwExceptionOnParseError: false })} (${schedule.zone})`;
  }
  const rounded = ms(schedule.every, { long: true });
  return `Every ${ms(rounded as ms.StringValue) === schedule.every ? rounded : `${schedule.every / 1000} seconds`}`;
}

/** For a job that cannot run, the cause stands where its schedule would. */
export function scheduleOrError(job: JobStatus): string {
  const { error, stoppedUntil, schedule, handler } = job;
  if (lacksHandler(job)) return `No live instance has the handler ${quote(handler)}`;
  if (!stoppedUntil) return error ?? scheduleInWords(schedule);
  return `Stopped until ${stoppedUntil.toISOString()}, because the store's clock stepped back; forget the job to start it now`;
}

export function stateOf(job: JobStatus) {
  const { error, overdue, paused, disabled, holder } = job;
  if (error) return 'unreadable';
  if (lacksHandler(job)) return 'no-handler';
  if (overdue) return 'overdue';
  if (paused) return 'paused';
  if (holder) return 'running';
  return disabled ? 'disabled' : 'idle';
}

export const needsAttention = (job: JobStatus): boolean =>
  job.overdue || lacksHandler(job) || (job.last !== undefined && wentWrong(job.last));

const lacksHandler = ({ handler, instances, holder, paused }: JobStatus): boolean =>
  handler !== undefined && instances.length === 0 && !holder && !paused;
