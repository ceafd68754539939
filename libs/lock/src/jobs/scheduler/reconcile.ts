import { tooLateError } from '../../locks/lease/ttl.js';
import { isOutsideProduction } from '../fleet/members.js';
import { decide, type DirectRequest, type Wait } from '../policy/decide.js';
import type { InstanceState } from '../policy/instance-state.js';
import type { JobPolicy } from '../policy/job-options.js';
import { RecordUpdate } from '../policy/record-update.js';
import { type JobRecord, lastSuccessAfter, openClaim, revised } from '../record/job-record.js';
import type { JobRepository } from '../record/job-repository.js';
import type { RunStart } from '../run/job-run.js';
import { needsReading, readEarlierRuns } from '../run/resumption.js';
import { align, mustAlign } from './align.js';
import type { LoopServices } from './job-loop.js';

/** How often a run is looked at while others wait for it, in case its instance stops before taking them. */
const BACKLOG_POLL = 1000;

export interface Reconciling {
  repository: JobRepository;
  policy: JobPolicy;
  state: InstanceState;
  services: Pick<LoopServices, 'settings' | 'events' | 'changes' | 'fleet'>;
  request?: DirectRequest;
  /** This instance may start a run of the job now. */
  mayClaim: boolean;
  expectsToLose: boolean;
}

/** Makes the writes that `decide` asks for, until a body has to run or there is nothing left to do. */
export async function reconcile(job: Reconciling): Promise<RunStart | Wait> {
  const { repository, policy, state, request } = job;
  const { clock } = job.services.settings;
  // The first write is tried on a guess, which saves a read. Waiting is only ever decided on an answer.
  let guess = job.expectsToLose ? undefined : likelyRecord(repository.record, state);
  if (!guess) await repository.read();
  let aligned: { record: JobRecord | undefined } | undefined;

  for (;;) {
    const isGuess = guess !== undefined;
    const record = guess ?? repository.record;
    guess = undefined;
    if (!isGuess) state.storeAnswered(repository.time.now());
    const isAligned = aligned !== undefined && aligned.record === record;
    if (!isAligned && mustAlign(record, job, repository.time.now())) {
      if (isGuess) await repository.read();
      else if (await align(job)) aligned = { record: repository.record };
      continue;
    }

    const forgotten = record ? undefined : await repository.readForgotten();
    const now = repository.time.now();
    const leaseExpired = !isGuess && repository.leaseLeft <= 0;
    const step = decide({
      record,
      leaseExpired,
      now,
      policy,
      state,
      request,
      forgotten,
      mayClaim: job.mayClaim,
    });
    const isWait = !(step instanceof RecordUpdate);
    // Checkpoints are final only once the record really shows that their writer has ended.
    const readsEarlierRuns = !isWait && step.claim !== undefined && needsReading(step.claim, step.record);
    if (isGuess && (isWait || readsEarlierRuns)) {
      await repository.read();
      continue;
    }
    if (isWait) return wait(job, step, now);

    // Now, because the claim succeeds only if the record still names the version that has this data.
    const data = step.claim && dataOf(policy, repository);
    if (readsEarlierRuns) step.set({ lastSuccess: await readEarlierRuns(repository, step.record) });
    // It has just asked. Saying so in the record saves asking at every tick.
    if (isAligned && isOutsideProduction(state.environment) && !state.standsBy) {
      step.set({ production: false });
    }
    const askedAt = clock.monotonic();
    const written = await write(job, record, step);
    if (written && step.delivers === 'reservation') return { wakeAt: Infinity };
    // A claim that is not started here is released by a later step.
    if (!written || !step.claim || !(state.active || request)) continue;
    const tooLate = tooLateError(clock.monotonic() - askedAt, policy.ttl);
    if (tooLate) throw tooLate;
    return { claim: step.claim, askedAt, guarded: true, data };
  }
}

export const dataOf = ({ handlerName }: JobPolicy, { control }: JobRepository): string | undefined =>
  handlerName === undefined ? undefined : control.value.stored?.data;

async function write(
  { repository, policy, state, services }: Reconciling,
  expected: JobRecord | undefined,
  { record, history, claim, delivers, discovered }: RecordUpdate,
): Promise<boolean> {
  const duringGrace = delivers === 'report' && expected !== undefined;
  const written = await repository.write(expected, { record, history, ttl: claim?.ttl, duringGrace });
  if (!written) return false;
  if (delivers === 'report') state.reportRecorded();
  if (delivers === 'offline-ticks') state.offlineTicksRecorded();
  for (const entry of discovered) services.events.discovered(policy.key, entry);
  // What waits is not for this instance, as after a handover, so the others must hear of it now.
  if (!state.active && !record.running && record.due?.length) await services.changes.publish(policy.key);
  return true;
}

async function wait(job: Reconciling, step: Wait, now: number): Promise<Wait> {
  const { repository, state } = job;
  if (state.standsBy) return step;
  const success = repository.record?.lastSuccess;
  if (success?.checkpointed && state.active) await repository.checkpoints.keepCopyOf(success);
  const askFleetAt = state.mustAskFleet ? now : (state.followsOtherUntil ?? Infinity);
  return {
    needsRoomSince: step.needsRoomSince,
    wakeAt: Math.min(step.wakeAt, nextCrashCheck(job, step, now), Math.max(askFleetAt, now + 1)),
  };
}

/** Another's run has usually succeeded since the record was last seen. */
function likelyRecord(seen: JobRecord | undefined, state: InstanceState): JobRecord | undefined {
  const running = openClaim(seen);
  const mayBeOwn = state.currentRun || state.reports.length > 0 || running?.owner === state.nextOwner;
  if (!seen || !running || mayBeOwn) return seen;
  const lastSuccess = lastSuccessAfter(seen, { tick: running.tick, attempt: running.attempt });
  return revised(seen, { running: undefined, lastSuccess });
}

/** When another's lease would run out, if its holder has died. */
function nextCrashCheck({ repository, state }: Reconciling, wait: Wait, now: number): number {
  const { record, leaseLeft } = repository;
  const running = openClaim(record);
  if (!running || running.owner === state.currentRun?.owner) return Infinity;
  const hasBacklog = Boolean(record?.due?.length) || wait.hasBacklog;
  const checkAt = now + Math.min(leaseLeft, hasBacklog ? BACKLOG_POLL : Infinity) + 1;
  // Rounded up, so that jobs claimed together share a timer.
  return Math.ceil(checkAt / 10) * 10;
}
