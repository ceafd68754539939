import type { LossReason } from '../../errors.js';
import type { RunEnd } from '../record/job-record.js';

const END_BY_LOSS: Record<LossReason, RunEnd> = {
  expired: 'lease-lost',
  taken: 'lease-lost',
  released: 'lease-lost',
  'max-hold': 'timed-out',
  shutdown: 'interrupted',
};

/** What had happened when a run ended, or was given up on. */
export interface Circumstances {
  /** Unset while the body still runs. */
  body?: PromiseSettledResult<unknown>;
  loss?: LossReason;
  isCancelled: boolean;
  /** The reason of `run.stopping`, if that has aborted. */
  stopping?: Error;
  /** False for a direct call, whose arguments stay here, and for a run without the store. */
  canBeContinued: boolean;
}

export function endingOf({ body, loss, isCancelled, stopping, canBeContinued }: Circumstances): RunEnd {
  if (loss) return END_BY_LOSS[loss];
  if (isCancelled) return 'cancelled';
  if (body?.status !== 'rejected') return 'succeeded';
  if (!stopping || !isCausedBy(body.reason, stopping)) return 'failed';
  return canBeContinued ? 'handed-over' : 'interrupted';
}

/** Follows `cause`, and the `errors` of an `AggregateError`. Either may be a cycle, or throw when it is read. */
export function isCausedBy(error: unknown, reason: Error): boolean {
  const found = new Set([error]);
  try {
    for (const one of found) {
      const { cause, errors } = Object(one) as { cause?: unknown; errors?: unknown };
      for (const inner of [cause, ...(Array.isArray(errors) ? errors : [])]) found.add(inner);
      if (found.has(reason) || found.size > 1000) break;
    }
  } catch {
    // What was found so far decides.
  }
  return found.has(reason);
}
