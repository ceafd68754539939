import type { Claim, JobRecord, RunEntry, Success } from '../record/job-record.js';
import type { JobRepository } from '../record/job-repository.js';

/** How far back the history is searched for a success that the record does not name. */
const SEARCHED_ENTRIES = 100;

/** What a run is told of earlier ones. Checkpoints are JSON text. */
export interface Resumption {
  resumeFrom?: string;
  lastSuccess?: { tick: number; checkpoint?: string };
}

/** Whether the record alone cannot tell. */
export const needsReading = ({ attempt, lockOnly }: Claim, { lastSuccess }: JobRecord): boolean =>
  !lockOnly && (attempt > 1 || lastSuccess === undefined || lastSuccess?.checkpointed === true);

/** Reads what `resumptionOf` needs, and gives the last success. */
export async function readEarlierRuns(repository: JobRepository, record: JobRecord): Promise<Success | null> {
  const { checkpoints } = repository;
  const stored = await checkpoints.record.read();
  if (record.lastSuccess !== undefined) return record.lastSuccess;
  // Version 0.1.0 wrote the record last, and does not keep the field.
  const log = await repository.readLog(SEARCHED_ENTRIES);
  const successes = log.filter((entry): entry is RunEntry => entry.outcome === 'succeeded');
  const latest = [...successes, ...(stored.succeeded ? [stored.succeeded] : [])]
    .sort((a, b) => a.tick - b.tick || a.attempt - b.attempt)
    .at(-1);
  if (!latest) return null;
  const success = { tick: latest.tick, attempt: latest.attempt };
  return checkpoints.ofSuccess(success) === undefined ? success : { ...success, checkpointed: true };
}

/** From what the repository has read. */
export function resumptionOf({ tick, attempt }: Claim, repository: JobRepository): Resumption {
  const success = repository.record?.lastSuccess;
  return {
    resumeFrom: attempt > 1 ? repository.checkpoints.ofTick(tick, success) : undefined,
    lastSuccess: success
      ? { tick: success.tick, checkpoint: success.checkpointed && repository.checkpoints.ofSuccess(success) }
      : undefined,
  };
}
