import { setTimeout as sleep } from 'node:timers/promises';
import { LockStoreUnavailableError } from '../../errors.js';
import type { JobStatus } from '../../jobs/job-status.js';
import type { HistoryEntry } from '../../jobs/record/history.js';
import { statusOfJob } from '../actions.js';
import { waitingInWords } from '../in-words.js';
import type { Context } from './command.js';

const POLL = 200;
export const FOLLOWED_ENTRIES = 100;

/** `tick` is unset for a trigger, whose tick is its start. `before` is the job from before it was asked for. */
type Followed = { tick?: Date; before: JobStatus };

/** Waits for a run and for its retries and handovers. Gives its last entry, or nothing if it was dropped before it began. */
export async function followRun(
  context: Context,
  { tick, before }: Followed,
): Promise<HistoryEntry | undefined> {
  const known = new Set(before.history!.map(({ startedAt }) => Number(startedAt)));
  let followed = tick;
  let seemedOver: string | undefined;
  let said = '';
  const say = (text: string) => {
    if (text !== said) context.note(text);
    said = text;
  };

  for (; ; await sleep(POLL)) {
    const job = await statusOfJob(context.jobs, before.key, FOLLOWED_ENTRIES).catch((error: unknown) => {
      if (!(error instanceof LockStoreUnavailableError)) throw error;
      say(error.message);
    });
    if (!job) continue;
    const runs = job.history!.filter(({ startedAt }) => startedAt && !known.has(Number(startedAt)));
    followed ??= runs.findLast(isTriggered)?.scheduledAt;
    const isFollowed = ({ scheduledAt }: { scheduledAt?: Date }) =>
      scheduledAt?.getTime() === followed?.getTime();
    const [latest, waiting] = [runs.find(isFollowed), job.waiting.find(isFollowed)];

    if (latest && !latest.endedAt) say(runningInWords(latest, job));
    else if (waiting) say(`Waiting: ${waitingInWords(job, waiting)}`);
    // A retry is queued together with the entry before it, but the two are not read at the same moment.
    else if (seemedOver === String(latest?.startedAt?.getTime())) return latest;
    else seemedOver = String(latest?.startedAt?.getTime());
  }
}

const isTriggered = ({ manual, attempt, scheduledAt, startedAt }: HistoryEntry) =>
  manual && attempt === 1 && Number(scheduledAt) === Number(startedAt);

function runningInWords({ outcome, attempt, instance }: HistoryEntry, { progress }: JobStatus): string {
  if (outcome !== 'running') {
    return `Attempt ${attempt} was interrupted on ${instance}; waiting for an instance to notice`;
  }
  return `Attempt ${attempt} is running on ${instance}${progress ? `: ${progress.done} of ${progress.total ?? '?'}` : ''}`;
}
