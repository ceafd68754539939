import * as v from 'valibot';
import type { Duration } from '../../config/duration.js';
import { options, validate } from '../../config/rules.js';
import { LockConfigError } from '../../errors.js';
import { quote } from '../../util/text.js';
import { checkIntervalText, parseSchedule, type ScheduleSpec } from './schedule.js';
import { checkZone } from './zone.js';

/** Without a `timeZone`, the job keeps the one that it has. */
export type NewSchedule = { cron: string; timeZone?: string } | { every: Duration };

const newSchedule = options({
  cron: v.optional(v.string('a cron expression')),
  timeZone: v.optional(v.string('the name of a time zone')),
  every: v.optional(v.unknown()),
});

/** What `reschedule` makes of what it is given. */
export function parseOverride(key: string, given: NewSchedule, current: ScheduleSpec): ScheduleSpec {
  const owner = `job ${quote(key)}`;
  const { cron, timeZone, every } = validate(newSchedule, given, (setting) => `${setting} of reschedule`);
  if ((cron === undefined) === (every === undefined)) {
    throw new LockConfigError(`Give ${owner} either cron or every, or null for the schedule in its code`);
  }
  if (every !== undefined && timeZone) {
    throw new LockConfigError(
      `An interval has no time zone: give ${owner} a cron expression with it, or leave it out`,
    );
  }
  checkIntervalText(every, owner);
  checkZone(timeZone, owner);
  // Never this machine's zone: it may be an operator's laptop.
  const zone = timeZone?.trim() || ('cron' in current && current.zone) || 'UTC';
  return parseSchedule({ cron, timeZone: zone, every }, owner).spec;
}
