import * as v from 'valibot';
import { type Duration, DURATION_RULE } from '../../config/duration.js';
import { checkKey, choice, duration, options, timeLimit, validate, wholeNumber } from '../../config/rules.js';
import { parseTtl, secondsWarning } from '../../locks/lease/ttl.js';

export interface JobOptions {
  /** Default `wait`: the tick runs once, on one instance, when the store is back. */
  onStoreDown?: 'wait' | 'skip' | 'run';
  /** Default `report`. `rerun` runs the tick once more, and suits a body that uses `commitOnce` or is idempotent. */
  onCrash?: 'report' | 'rerun';
  /** Default `skip`. `queue` runs the latest waiting tick when the current run ends. */
  onOverlap?: 'skip' | 'queue';
  /** Runs the latest tick, or all, missed within this window while no instance was up. */
  catchUp?: Duration | { within: Duration; all?: boolean };
  /** How often to run a failed tick again. The back-off (1 s) doubles each time, up to an hour. */
  retries?: number | { times: number; backoff?: Duration };
  /** After this the signal aborts and renewal stops. Default 24 h. */
  timeout?: Duration;
  /** Delays each start by up to this much, and never past the next tick. The delay is the same on every instance. */
  jitter?: Duration;
}

export interface HandlerOptions extends JobOptions {
  /** How many of its schedules one instance runs at once. The others wait their turn. Default 100. */
  concurrency?: number;
}

const times = wholeNumber(0, 100);
/** Reads the short form of an option as its long form. */
const shortFor = (field: string) =>
  v.transform((value: unknown) => (value && typeof value === 'object' ? value : { [field]: value }));

const jobOptions = options({
  onStoreDown: v.optional(choice('wait', 'skip', 'run')),
  onCrash: v.optional(choice('report', 'rerun'), 'report'),
  onOverlap: v.optional(choice('skip', 'queue'), 'skip'),
  catchUp: v.optional(
    v.pipe(
      v.unknown(),
      shortFor('within'),
      options({ within: duration, all: v.optional(v.boolean('true or false'), false) }),
    ),
  ),
  retries: v.optional(
    v.pipe(v.unknown(), shortFor('times'), options({ times, backoff: v.optional(duration, 1000) })),
    0,
  ),
  timeout: v.optional(timeLimit, 24 * 3_600_000),
  jitter: v.optional(v.union([v.literal(0), duration], DURATION_RULE)),
});

const handlerOptions = options({
  ...jobOptions.entries,
  concurrency: v.optional(wholeNumber(1, 10_000), 100),
});

export interface JobPolicy extends v.InferOutput<typeof jobOptions> {
  key: string;
  ttl: number;
  ttlWarning?: string;
  /** Set if the job is a stored schedule. */
  handlerName?: string;
}

export type HandlerPolicy = Omit<JobPolicy, 'key'> & { handlerName: string; concurrency: number };

export function parseJob(key: string, ttl: Duration, given: JobOptions = {}, owner: string): JobPolicy {
  const label = (setting: string) => `${setting} of ${owner}`;
  return {
    key: checkKey(key, label('key')),
    ttl: parseTtl(ttl, label('ttl')),
    ttlWarning: secondsWarning(ttl, owner),
    ...validate(jobOptions, given, label),
  };
}

export function parseHandler(
  name: string,
  ttl: Duration,
  given: HandlerOptions = {},
  owner: string,
): HandlerPolicy {
  const label = (setting: string) => `${setting} of ${owner}`;
  return {
    handlerName: checkKey(name, label('name')),
    ttl: parseTtl(ttl, label('ttl')),
    ttlWarning: secondsWarning(ttl, owner),
    ...validate(handlerOptions, given, label),
  };
}
