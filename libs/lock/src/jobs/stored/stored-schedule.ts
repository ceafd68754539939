import { isDeepStrictEqual } from 'node:util';
import * as v from 'valibot';
import type { Duration } from '../../config/duration.js';
import { checkJson, checkKey, options, validate } from '../../config/rules.js';
import { LockConfigError } from '../../errors.js';
import { quote } from '../../util/text.js';
import type { StoredDefinition } from '../record/job-control.js';
import { checkIntervalText, isSameSchedule, parseSchedule } from '../schedule/schedule.js';
import { checkZone } from '../schedule/zone.js';

const MAX_DATA_BYTES = 16 * 1024;

export interface StoredSchedule<Data = unknown> {
  key: string;
  /** The name of a `@JobHandler`. */
  handler: string;
  /** Give `cron` or `every`. */
  cron?: string;
  every?: Duration;
  /** For `cron`. Default UTC. */
  timeZone?: string;
  /** Up to 16 KB of JSON, which each run gets as `run.data`. */
  data?: Data;
}

export type NewDefinition = Omit<StoredDefinition, 'version'>;

/** Null counts as left out, because these values often come from a database row. */
const storedSchedule = options({
  key: v.unknown(),
  handler: v.optional(v.unknown()),
  cron: v.nullish(v.string('a cron expression')),
  every: v.optional(v.unknown()),
  timeZone: v.nullish(v.string('the name of a time zone')),
  data: v.optional(v.unknown()),
});

export function parseStoredSchedule(given: StoredSchedule): NewDefinition {
  const owner = `schedule ${quote(checkKey(given?.key))}`;
  const label = (setting: string) => `${setting} of ${owner}`;
  const { handler, cron, every, timeZone, data } = validate(storedSchedule, given, label);
  if ((cron == null) === (every == null)) throw new LockConfigError(`Give ${owner} either cron or every`);
  checkIntervalText(every, owner);
  checkZone(timeZone, `job ${quote(given.key)}`);
  // Never this machine's zone: the same call must mean the same on every instance.
  const source = { cron, every: every ?? undefined, timeZone: timeZone?.trim() || 'UTC' };
  return {
    handler: checkKey(handler, label('handler')),
    schedule: parseSchedule(source, `job ${quote(given.key)}`).spec,
    data: data === undefined ? undefined : checkJson(data, MAX_DATA_BYTES, label('data')),
  };
}

/** The order of the fields in `data` does not count. */
export function isSameDefinition(a: NewDefinition, b: NewDefinition | undefined): boolean {
  if (a.handler !== b?.handler || !isSameSchedule(a.schedule, b.schedule)) return false;
  return a.data === b.data || isDeepStrictEqual(a.data && JSON.parse(a.data), b.data && JSON.parse(b.data));
}
