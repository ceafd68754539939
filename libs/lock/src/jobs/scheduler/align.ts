import { LockConfigError } from '../../errors.js';
import { quote } from '../../util/text.js';
import { type Declarer, declarersOf, isAlive, isOutsideProduction } from '../fleet/members.js';
import { putInForce } from '../fleet/put-in-force.js';
import { MISSED_AFTER } from '../policy/decide-ticks.js';
import { type InForce, scheduleInForce } from '../policy/schedule-in-force.js';
import { type JobRecord, revised } from '../record/job-record.js';
import type { Reconciling } from './reconcile.js';

// Before an instance acts on a job's record, it settles two things with the fleet: whether the job is its to run, and
// which schedule is in force. While the record agrees with the instance, that takes no round trip.

export const productionsJobError = (key: string, environment?: string): LockConfigError =>
  new LockConfigError(
    `Job ${quote(key)} belongs to production, so this instance, with NODE_ENV=${quote(environment)}, does not run it. Give each environment its own LOCK_PREFIX`,
  );

export function mustAlign(
  record: JobRecord | undefined,
  { state, request }: Reconciling,
  now: number,
): boolean {
  // A run that has ended is reported first, whatever else is wrong.
  if (state.reports.length > 0 || !(state.started || request === 'call')) return false;
  if (isOutsideProduction(state.environment) && (state.standsBy || record?.production !== false)) return true;
  return state.started && (!record || now >= state.askFleetAt || !state.schedule.is(record.schedule));
}

/** Works on the record as it was just read. False if another write got in first. */
export async function align(job: Reconciling): Promise<boolean> {
  const { repository, state } = job;
  state.askingFleet();
  // After the record: whoever changes both writes this one first.
  await repository.control.read();
  const isAligned = (await alignEnvironment(job)) && (!state.active || (await alignSchedule(job)));
  if (!isAligned) state.fleetChanged();
  return isAligned;
}

const isProductions = ({ repository }: Reconciling): boolean =>
  Boolean(repository.control.value.production || repository.record?.production);

async function alignEnvironment(job: Reconciling): Promise<boolean> {
  const { repository, state, services } = job;
  const { record, control } = repository;
  if (isOutsideProduction(state.environment)) {
    if (isProductions(job) === state.standsBy) return true;
    if (state.standsBy) state.stopStandingBy(repository.time.now());
    else {
      state.standBy();
      services.events.standsBy(productionsJobError(repository.job, state.environment));
    }
    return true;
  }
  if (state.environment !== 'production' || !state.active) return true;
  if (!control.value.production) await control.update(() => ({ production: true }));
  // In the record too, so that a claim that was decided without knowing it fails.
  return (
    !record ||
    record.production ||
    repository.write(record, { record: revised(record, { production: true }) })
  );
}

async function alignSchedule(job: Reconciling): Promise<boolean> {
  const { repository, state, services } = job;
  const { record } = repository;
  // An instance that agrees with the record leaves it to those that do not.
  const agrees = state.declared.is(state.schedule.spec) && (!record || state.declared.is(record.schedule));
  const declarers = agrees ? [] : await readDeclarers(job);
  const now = repository.time.now();
  // After an outage every lease may have run out, and the others need a moment to renew theirs.
  const doubtUntil = state.inTouchSince + MISSED_AFTER;
  const inForce: InForce = scheduleInForce(
    repository.control.value,
    declarers,
    (member) => isAlive(member) || now < doubtUntil,
  ) ?? { schedule: state.declared };
  const { schedule, chosenBy } = inForce;

  const follows = schedule.is(state.schedule.spec);
  if (record && !schedule.is(record.schedule)) {
    const { id } = services.fleet.presence;
    const isAttended =
      state.schedule.is(record.schedule) ||
      declarers.some(({ member }) => member.id !== id && isAlive(member));
    const change = { to: schedule, at: follows ? state.handledUpTo : now, isAttended };
    if (!(await putInForce(repository, change, services))) return false;
  }
  const isOwn = schedule.is(state.declared.spec);
  if (!follows) {
    state.follow(schedule, Math.min(now, Math.max(state.handledUpTo, repository.record?.since ?? now)));
    if (!isOwn) {
      const schedules = { inForce: schedule, declared: state.declared };
      services.events.followsOther(repository.job, schedules, chosenBy?.member.instance);
    }
  }
  // An instance that leaves says so in the change feed. One that dies does not.
  if (chosenBy && !isOwn) {
    state.fleetAnswered(isAlive(chosenBy.member) ? now + chosenBy.member.expiresIn : doubtUntil);
  }
  return true;
}

async function readDeclarers(job: Reconciling): Promise<Declarer[]> {
  const { fleet } = job.services;
  // First, or those that find this instance's schedule in the record would not find the instance.
  await fleet.presence.flush();
  return declarersOf(job.repository.job, await fleet.members(), { isProductions: isProductions(job) });
}
