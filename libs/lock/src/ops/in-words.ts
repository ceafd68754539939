import cronstrue from 'cronstrue';
import ms from 'ms';
import type { JobStatus, WaitingRun } from '../jobs/job-status.js';
import type { ScheduleSpec } from '../jobs/schedule/schedule.js';
import { CLOCK_STEP } from '../stores/client/store-clock.js';
import { memoize } from '../util/memoize.js';
import { quote } from '../util/text.js';
import { durationText } from './time-text.js';

/** For speed: many stored schedules share a few expressions. */
const cronInWords = memoize(10_000, (cron: string) =>
  cronstrue.toString(cron, { use24HourTimeFormat: true, throwExceptionOnParseError: false }),
);

export function scheduleInWords(schedule: ScheduleSpec): string {
  if ('at' in schedule) return `Once, at ${new Date(schedule.at).toISOString()}`;
  if ('cron' in schedule) return `${cronInWords(schedule.cron)} (${schedule.zone})`;
  const rounded = ms(schedule.every, { long: true });
  return `Every ${ms(rounded as ms.StringValue) === schedule.every ? rounded : `${schedule.every / 1000} seconds`}`;
}

export const zoneOf = ({ schedule }: Pick<JobStatus, 'schedule'>): string | undefined =>
  'cron' in schedule ? schedule.zone : undefined;

/** What keeps it from running. */
export function standingProblemOf(job: JobStatus): string | undefined {
  const { error, stoppedUntil, handler, owed } = job;
  if (error) return error;
  if (lacksHandler(job)) return `No live instance has the handler ${quote(handler)}`;
  if (stoppedUntil) {
    return `Stopped until ${stoppedUntil.toISOString()}, because the store's clock stepped back; forget the job to start it now`;
  }
  if (isOrphaned(job)) return 'No live instance has the job';
  return owed && 'Its instances are busy, frozen or cut off';
}

/** All that is wrong with it, a sentence for each. */
export function problemsOf(job: JobStatus): string[] {
  const { owed, failure } = job;
  const problems = [
    standingProblemOf(job),
    owed && `Owed: ${ticksInWords(owed)}`,
    failure && `${failure.outcome}: ${ticksInWords(failure)}${failure.error ? `: ${failure.error}` : ''}`,
  ];
  return problems.filter((problem) => problem !== undefined);
}

const ticksInWords = ({ scheduledAt, until }: { scheduledAt: Date; until?: Date }) =>
  until && until > scheduledAt
    ? `ticks ${scheduledAt.toISOString()} to ${until.toISOString()}`
    : `tick ${scheduledAt.toISOString()}`;

export const hasNoInstance = ({ instances, holder }: JobStatus): boolean => instances.length === 0 && !holder;

/** Undefined if nothing is in its way. */
export function whyWaiting(job: JobStatus, { reason, notBefore }: WaitingRun): string | undefined {
  if (job.disabled) return 'the job is disabled';
  if (hasNoInstance(job)) return 'no live instance has the job';
  if (job.paused && (reason === 'retry' || reason === 'queued')) return 'the job is paused';
  if (job.holder) return `${quote(job.holder)} is running the job`;
  if (notBefore) return 'its back-off has not ended';
  return reason === 'queued' && job.handler ? 'its handler has no room' : undefined;
}

export function waitingInWords(job: JobStatus, run: WaitingRun): string {
  const tick = run.scheduledAt ? ` of tick ${run.scheduledAt.toISOString()}` : '';
  const why = whyWaiting(job, run);
  return `${run.reason}${tick}, ${why ? `because ${why}` : 'about to start'}`;
}

export function clockInWords(offset?: number): string {
  if (offset === undefined) return 'unknown';
  if (Math.abs(offset) <= CLOCK_STEP) return 'in step';
  return `${durationText(Math.abs(offset))} ${offset > 0 ? 'ahead' : 'behind'}`;
}

export function stateOf(job: JobStatus) {
  const { error, overdue, paused, disabled, holder } = job;
  if (error) return 'unreadable';
  if (lacksHandler(job)) return 'no-handler';
  if (overdue) return 'overdue';
  if (paused) return 'paused';
  if (holder) return 'running';
  if (job.waiting.length > 0) return 'waiting';
  return disabled ? 'disabled' : 'idle';
}

export const needsAttention = (job: JobStatus): boolean =>
  job.overdue || isOrphaned(job) || job.failure !== undefined;

/** It has a tick to come, and nobody to run it. */
const isOrphaned = (job: JobStatus): boolean =>
  hasNoInstance(job) && !job.paused && job.nextTick !== undefined;

const lacksHandler = (job: JobStatus): boolean => job.handler !== undefined && isOrphaned(job);
