import { type Attempt, type Claim, highestToken, NO_TICK, startOf } from '../record/job-record.js';
import { scheduleOf } from '../schedule/schedule.js';
import type { Situation } from './decide.js';
import type { RecordUpdate } from './record-update.js';

/** Makes the update a claim of this attempt by this instance. */
export function claim(
  update: RecordUpdate,
  attempt: Attempt & Pick<Claim, 'lockOnly' | 'reported'>,
  { now, policy, state }: Situation,
): RecordUpdate {
  const { record } = update;
  let startedAt = Math.max(Math.floor(now), record.claim ? startOf(record.claim) + 1 : 0);
  // A manual run's tick is its start. It must equal no real tick, or commitOnce would take one for the other.
  const isManualTick = attempt.tick === NO_TICK;
  if (isManualTick && scheduleOf(record.schedule).next(startedAt - 1) === startedAt) startedAt++;
  const token = Math.max(startedAt * 1000, highestToken(record) + 1000);

  const claimed: Claim = {
    tick: isManualTick ? startedAt : attempt.tick,
    attempt: attempt.attempt,
    manual: attempt.manual,
    crashed: attempt.crashed,
    handovers: attempt.handovers,
    continues: attempt.continues,
    owner: state.nextOwner,
    token,
    startedAt: token === startedAt * 1000 ? undefined : startedAt,
    ttl: policy.ttl,
    reported: attempt.reported,
    onCrash: policy.onCrash === 'rerun' ? 'rerun' : undefined,
    lockOnly: attempt.lockOnly,
  };
  update.claim = claimed;
  return update.closeSkippedRange().set({
    claim: claimed,
    running: true,
    tokenFloor: undefined,
    progress: undefined,
    reservedUntil: undefined,
  });
}
