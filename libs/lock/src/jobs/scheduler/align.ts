import { LockConfigError } from '../../errors.js';
import { quote } from '../../util/text.js';
import { type Declarer, declarersOf, isOutsideProduction } from '../fleet/members.js';
import { putInForce } from '../fleet/put-in-force.js';
import { decideSchedule } from '../policy/decide-schedule.js';
import { belongsToProduction } from '../record/job-control.js';
import { type JobRecord, revised } from '../record/job-record.js';
import { type Schedule, scheduleOf } from '../schedule/schedule.js';
import { applyStored, isApplied } from '../stored/apply-stored.js';
import type { Reconciling } from './reconcile.js';

// Before an instance acts on a job's record, it settles two things with the fleet: whether the job is its to run, and
// which schedule is in force. While the record agrees with the instance, that takes no round trip.

export const productionsJobError = (key: string, environment?: string): LockConfigError =>
  new LockConfigError(
    `Job ${quote(key)} belongs to production, so this instance, with NODE_ENV=${quote(environment)}, does not run it. Give each environment its own LOCK_PREFIX`,
  );

export function mustAlign(
  record: JobRecord | undefined,
  { state, request, policy, repository }: Reconciling,
  now: number,
): boolean {
  // A claim that has ended is freed first, whatever else is wrong.
  if (state.reports.some(({ claim }) => claim)) return false;
  const mayWrite = state.started || request === 'call' || state.reports.length > 0;
  const mayBelongToProduction = state.standsBy || record?.production !== false;
  if (mayWrite && isOutsideProduction(state.environment) && mayBelongToProduction) return true;
  if (!state.started) return false;
  if (policy.handlerName !== undefined && record) {
    const mustTakeOn = state.environment === 'production' && !record.production;
    if (mustTakeOn || !isApplied(repository.control.value, record)) return true;
  }
  const isAnswerStale = state.mustAskFleet || now >= (state.followsOtherUntil ?? Infinity);
  return !record || isAnswerStale || !state.schedule.is(record.schedule);
}

/** Works on the record as it was just read. False if another write got in first. */
export async function align(job: Reconciling): Promise<boolean> {
  const { repository, state, policy } = job;
  state.askingFleet();
  // After the record, because an override and the mark of production are written here before they are there.
  const { stored } = await repository.control.read();
  const isStored = policy.handlerName !== undefined;
  if (isStored && stored?.handler !== policy.handlerName) {
    // It has been unscheduled, or given to another handler.
    state.stop();
    return true;
  }
  const alignSchedule = isStored ? alignStoredSchedule : alignDeclaredSchedule;
  const isAligned = (await alignEnvironment(job)) && (!state.active || (await alignSchedule(job)));
  if (!isAligned) state.fleetChanged();
  return isAligned;
}

async function alignEnvironment({ repository, state, policy, services }: Reconciling): Promise<boolean> {
  const { record, control } = repository;
  if (isOutsideProduction(state.environment)) {
    const mustStandBy = belongsToProduction(control.value, record);
    if (mustStandBy && !state.standsBy) {
      state.standBy();
      services.events.standsBy(productionsJobError(repository.job, state.environment), policy.handlerName);
    }
    if (!mustStandBy && state.standsBy) state.stopStandingBy(repository.time.now());
    return true;
  }
  if (state.environment !== 'production' || !state.active) return true;
  if (!control.value.production) await control.update(() => ({ production: true }));
  if (!record || record.production) return true;
  // In the record too, so that a claim that was decided without knowing it fails.
  return repository.write(record, { record: revised(record, { production: true }) });
}

async function alignStoredSchedule(job: Reconciling): Promise<boolean> {
  const { repository, state, services } = job;
  if (!(await applyStored(repository, services))) return false;
  const { schedule } = repository.record!;
  if (!state.schedule.is(schedule)) follow(job, scheduleOf(schedule));
  return true;
}

function follow({ repository, state }: Reconciling, schedule: Schedule, now = repository.time.now()): void {
  state.follow(schedule, Math.min(now, Math.max(state.handledUpTo, repository.record?.since ?? now)));
}

async function alignDeclaredSchedule(job: Reconciling): Promise<boolean> {
  const { repository, state, services } = job;
  const { record, control } = repository;
  // An instance that agrees with the record leaves it to those that do not.
  const agrees = state.declared.is(state.schedule.spec) && (!record || state.declared.is(record.schedule));
  const declarers = agrees ? [] : await readDeclarers(job);
  const now = repository.time.now();
  const ownId = services.fleet.presence.id;
  const situation = { record, control: control.value, declarers, ownId, state, now };
  const { schedule, chosenBy, change, validUntil } = decideSchedule(situation);

  if (change && !(await putInForce(repository, change, services))) return false;
  if (!schedule.is(state.schedule.spec)) {
    follow(job, schedule, now);
    if (!schedule.is(state.declared.spec)) {
      const schedules = { inForce: schedule, declared: state.declared };
      services.events.followsOther(repository.job, schedules, chosenBy?.member.instance);
    }
  }
  if (validUntil !== undefined) state.followOtherUntil(validUntil);
  return true;
}

async function readDeclarers({ repository, services: { fleet } }: Reconciling): Promise<Declarer[]> {
  // First, or those that find this instance's schedule in the record would not find the instance.
  await fleet.presence.flush();
  return declarersOf(repository.job, await fleet.members(), repository.control.value, repository.record);
}
