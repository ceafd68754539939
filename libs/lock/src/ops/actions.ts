import { setTimeout as sleep } from 'node:timers/promises';
import { JobNotFoundError, LockStoreUnavailableError } from '../errors.js';
import type { ExclusiveJobsService } from '../jobs/exclusive-jobs.service.js';
import type { JobStatus } from '../jobs/job-status.js';
import type { NewSchedule } from '../jobs/schedule/override.js';
import { isStoreDown } from '../stores/client/failure.js';
import { ignore } from '../util/clock.js';
import { hasNoInstance, scheduleInWords, whyWaiting } from './in-words.js';

/** Long enough for an instance that is not listed to take a waiting run: one that is booting, or of version 0.1.0. */
const TIME_TO_BE_TAKEN = 1500;

/** What an operator can do to a job, from the command line or the page. */
export type Action =
  | { type: 'pause' | 'resume' | 'trigger' | 'unschedule' }
  | { type: 'rerun'; tick: Date }
  | { type: 'cancel'; waitingOnly: boolean }
  | { type: 'reschedule'; schedule: NewSchedule | null };

export interface ActionResult {
  /** Completes the sentence "The job …". */
  text: string;
  /** Nothing was done, or nothing will come of it as things stand. */
  problem?: boolean;
}

export async function statusOfJob(jobs: ExclusiveJobsService, key: string, history = 0): Promise<JobStatus> {
  const [job] = await jobs.list({ keys: [key], history });
  if (!job) throw new JobNotFoundError(key);
  return job;
}

/** Does it, and says what has come of it. */
export async function act(jobs: ExclusiveJobsService, key: string, action: Action): Promise<ActionResult> {
  // If this read fails, nothing has been written.
  const before = await statusOfJob(jobs, key, 3);
  const running = before.history!.find(({ outcome }) => outcome === 'running');
  if (action.type === 'rerun' && running?.scheduledAt.getTime() === action.tick.getTime()) {
    return { text: 'is running that tick already, so nothing was added', problem: true };
  }
  const wasPossible = await send(jobs, key, action).catch((error: unknown) => {
    throw error instanceof LockStoreUnavailableError && isStoreDown(error)
      ? unknownResult(action, error)
      : error;
  });
  if (wasPossible === false) {
    return { text: 'is not a stored schedule: pause it, or remove it from the code', problem: true };
  }
  const asksForRun = action.type === 'trigger' || action.type === 'rerun';
  if (asksForRun && hasNoInstance(before)) await sleep(TIME_TO_BE_TAKEN);
  return describe(action, before, (await statusOfJob(jobs, key).catch(ignore)) ?? before);
}

function send(jobs: ExclusiveJobsService, key: string, action: Action): Promise<boolean | void> {
  switch (action.type) {
    case 'rerun':
      return jobs.rerun(key, action.tick);
    case 'cancel':
      return jobs.cancel(key, { waitingOnly: action.waitingOnly });
    case 'reschedule':
      return jobs.reschedule(key, action.schedule);
    default:
      return jobs[action.type](key);
  }
}

function unknownResult({ type }: Action, { reason, detail }: LockStoreUnavailableError): Error {
  const error = new LockStoreUnavailableError(reason, detail);
  error.message = `The result is unknown: the store may have taken the ${type} without answering (${detail}). Look at the job before you try again`;
  return error;
}

function describe(action: Action, before: JobStatus, after: JobStatus): ActionResult {
  switch (action.type) {
    case 'pause':
      return { text: `is paused${after.holder ? '; the run in progress will finish' : ''}` };
    case 'resume':
      return { text: 'is resumed' };
    case 'unschedule':
      return { text: 'is unscheduled' };
    case 'reschedule':
      return { text: `has the schedule: ${scheduleInWords(after.schedule)}` };
    case 'cancel':
      return cancelled(before, action);
    case 'trigger':
      return started(undefined, after);
    case 'rerun':
      return started(action.tick, after);
  }
}

function started(tick: Date | undefined, job: JobStatus): ActionResult {
  const what = tick ? `tick ${tick.toISOString()} again` : 'as a new tick';
  const run = job.waiting.find(({ scheduledAt }) => scheduledAt?.getTime() === tick?.getTime());
  const reason = run && whyWaiting(job, run);
  if (!reason) return { text: `is queued to run ${what}, and nothing is in its way` };
  return {
    text: `is waiting to run ${what}, because ${reason}. Cancel drops it`,
    problem: hasNoInstance(job),
  };
}

function cancelled({ holder, waiting }: JobStatus, { waitingOnly }: { waitingOnly: boolean }): ActionResult {
  const effects = [
    holder && !waitingOnly && 'has been told to stop, and stays locked until its body ends',
    waiting.length > 0 &&
      `has dropped ${waiting.length === 1 ? 'the run' : `the ${waiting.length} runs`} that waited`,
  ].filter(Boolean);
  return effects.length > 0
    ? { text: effects.join('; it ') }
    : { text: 'had nothing to cancel', problem: true };
}
