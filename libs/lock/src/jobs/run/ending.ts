import { JobStoppingError, type LossReason } from '../../errors.js';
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
  /** `run.stopping` has aborted. */
  isStopping: boolean;
  /** False for a direct call, whose arguments stay here, and for a run without the store. */
  canBeContinued: boolean;
}

export function endingOf({ body, loss, isCancelled, isStopping, canBeContinued }: Circumstances): RunEnd {
  const byLoss = loss && END_BY_LOSS[loss];
  if (isCancelled && byLoss !== 'lease-lost') return 'cancelled';
  if (byLoss) return byLoss;
  if (body?.status !== 'rejected') return 'succeeded';
  if (!isStopping || !isCausedByShutdown(body.reason)) return 'failed';
  return canBeContinued ? 'handed-over' : 'interrupted';
}

/**
 * Any run's `stopping.reason` counts, because a body may call another job's method. It follows `cause`, and the `errors`
 * of an `AggregateError`. Either may be a cycle, or throw when it is read.
 */
export function isCausedByShutdown(error: unknown): boolean {
  const found = new Set([error]);
  try {
    for (const one of found) {
      if (one instanceof JobStoppingError) return true;
      const { cause, errors } = Object(one) as { cause?: unknown; errors?: unknown };
      for (const inner of [cause, ...(Array.isArray(errors) ? errors : [])]) found.add(inner);
      if (found.size > 1000) break;
    }
  } catch {
    // The rest cannot be read.
  }
  return false;
}
