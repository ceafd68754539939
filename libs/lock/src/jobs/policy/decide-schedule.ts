import { type Declarer, isAlive } from '../fleet/members.js';
import type { JobControl } from '../record/job-control.js';
import type { JobRecord } from '../record/job-record.js';
import { scheduleOf } from '../schedule/schedule.js';
import { MISSED_AFTER } from './decide-ticks.js';
import type { InstanceState } from './instance-state.js';
import { type Change, type InForce, scheduleInForce } from './schedule-in-force.js';

export interface ScheduleSituation {
  record: JobRecord | undefined;
  control: JobControl;
  /** The instances that have the job. */
  declarers: Declarer[];
  /** This instance's id among them. */
  ownId: string;
  state: InstanceState;
  now: number;
}

export interface ScheduleDecision extends InForce {
  /** What to write, if the record has another schedule. */
  change?: Change;
  /** If it is another instance's schedule: when that instance would count as dead, unless it renews its presence. */
  validUntil?: number;
}

/** Which schedule this instance is to follow, and what that asks of the record. It does no I/O. */
export function decideSchedule(situation: ScheduleSituation): ScheduleDecision {
  const { record, control, declarers, ownId, state, now } = situation;
  // After an outage every presence may have run out. Until the others have had time to renew theirs, the record's
  // schedule gets the benefit of the doubt. No other does, or that of an instance long dead would come back.
  const doubtUntil = state.inTouchSince + MISSED_AFTER;
  const countsAsAlive = ({ member, schedule }: Declarer) =>
    isAlive(member) || (now < doubtUntil && record !== undefined && scheduleOf(schedule).is(record.schedule));
  const decision: ScheduleDecision = scheduleInForce(control, declarers, countsAsAlive) ?? {
    schedule: state.declared,
  };
  const { schedule, chosenBy } = decision;

  if (record && !schedule.is(record.schedule)) {
    const hasLivePeer = declarers.some(({ member }) => member.id !== ownId && isAlive(member));
    const followsAlready = schedule.is(state.schedule.spec);
    decision.change = {
      to: schedule,
      at: followsAlready ? state.handledUpTo : now,
      isAttended: hasLivePeer || state.schedule.is(record.schedule),
      jitter: state.jitter,
    };
  }
  // An instance that leaves says so in the change feed. One that dies does not.
  if (chosenBy && !schedule.is(state.declared.spec)) {
    decision.validUntil = isAlive(chosenBy.member) ? now + chosenBy.member.expiresIn : doubtUntil;
  }
  return decision;
}
