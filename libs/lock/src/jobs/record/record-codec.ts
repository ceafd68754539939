import * as v from 'valibot';
import { UnreadableRecordError } from '../../errors.js';
import type { ScheduleSpec } from '../schedule/schedule.js';
import { type Claim, copyOf, type JobRecord, type LogEntry } from './job-record.js';

/** Within what a `Date` can hold. */
const time = v.pipe(v.number(), v.minValue(-8.64e15), v.maxValue(8.64e15));
const flag = v.optional(v.literal(true));
const attempt = { tick: time, attempt: v.number() };
const skippedRange = v.object({ outcome: v.string(), tick: time, until: time });

/** Version 0.1.0 left the zone out on a machine whose zone has no name. */
export const scheduleSpec = v.union([
  v.object({ cron: v.string(), zone: v.optional(v.string()) }),
  v.object({ every: v.pipe(v.number(), v.minValue(1)) }),
  v.object({ at: time }),
]) as v.GenericSchema<ScheduleSpec>;

const jobRecord = v.pipe(
  v.object({
    rev: v.number(),
    tick: time,
    source: v.string(),
    schedule: scheduleSpec,
    since: time,
    claim: v.optional(v.object({ ...attempt, owner: v.string(), token: time, ttl: v.number() })),
    running: flag,
    due: v.optional(v.array(v.object({ ...attempt, at: v.number() }))),
    gap: v.optional(skippedRange),
    paused: flag,
    pausedAt: v.optional(time),
    pausesAhead: v.optional(v.array(skippedRange)),
    tokenFloor: v.optional(time),
    production: v.optional(v.boolean()),
    lastSuccess: v.nullish(v.object(attempt)),
    progress: v.optional(v.object({ done: v.number() })),
    agreed: flag,
    version: v.optional(v.number()),
    reservedUntil: v.optional(time),
  }),
  v.check(({ running, claim }) => !running || claim !== undefined),
);

const logEntry = v.union([
  skippedRange,
  v.object({ ...attempt, outcome: v.string(), instance: v.string(), startedAt: time, endedAt: time }),
]);

export function encodeRecord(record: JobRecord): string {
  const copy = copyOf(record);
  if (copy.due?.length === 0) copy.due = undefined;
  return JSON.stringify(copy);
}

/** Text that an encoded record contains for exactly as long as this claim is open. */
export const openClaimMarker = (claim: Claim): string => `"claim":${JSON.stringify(claim)},"running":true`;

/** Undefined if the text is not JSON. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Checks the fields that it knows, and keeps those that it does not. */
export function decodeRecord(job: string, body: string): JobRecord {
  const record = parseJson(body);
  if (record === undefined) throw new UnreadableRecordError(job, 'it is not JSON');
  const { issues } = v.safeParse(jobRecord, record, { abortEarly: true });
  if (issues) throw new UnreadableRecordError(job, `its ${v.getDotPath(issues[0]) ?? 'shape'} is wrong`);
  return record as JobRecord;
}

export const isReadable = (body: string): boolean => v.is(jobRecord, parseJson(body));

/** Undefined for an entry that cannot be read. */
export function decodeLogEntry(text: string): LogEntry | undefined {
  const entry = parseJson(text);
  return v.is(logEntry, entry) ? (entry as LogEntry) : undefined;
}
