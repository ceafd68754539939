import { type Attempt, attemptOf, type PendingRun, type RunEnd } from '../record/job-record.js';
import type { JobPolicy } from './job-options.js';

const LONGEST_BACKOFF = 3_600_000;

/** The attempt that follows one that ended this way, if any. `cut-off` is an `interrupted` that a shutdown's time limit caused. */
export function retryAfter(
  ended: Attempt,
  ending: RunEnd | 'cut-off',
  now: number,
  policy: Pick<JobPolicy, 'onCrash' | 'retries'>,
): PendingRun | undefined {
  const { attempt, manual, crashed, handovers = 0 } = ended;
  if (ending === 'succeeded' || ending === 'cancelled' || manual === 'call') return undefined;
  const next = { ...attemptOf(ended), attempt: attempt + 1, continues: undefined };
  if (ending === 'handed-over' || (ending === 'cut-off' && policy.onCrash === 'rerun')) {
    return { ...next, handovers: handovers + 1, at: 0, continues: true };
  }
  if (ending === 'interrupted' || ending === 'lease-lost' || ending === 'cut-off') {
    // After one crash only, so that a job that kills its process cannot take down the fleet.
    return policy.onCrash === 'rerun' && !crashed ? { ...next, crashed: true, at: 0 } : undefined;
  }
  const { times, backoff } = policy.retries;
  const failures = attempt - (crashed ? 1 : 0) - handovers;
  if (failures > times) return undefined;
  const delay = Math.min(backoff * 2 ** (failures - 1), Math.max(backoff, LONGEST_BACKOFF));
  return { ...next, at: Math.ceil(now + delay) };
}
