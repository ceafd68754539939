import { readFileSync } from 'node:fs';
import { hostname } from 'node:os';
import * as v from 'valibot';
import { LockConfigError } from '../errors.js';
import { type Clock, clockOfTestRunner, systemClock } from '../util/clock.js';
import { messageOf } from '../util/text.js';
import type { LockModuleOptions } from './options.js';
import { problemsOfClients } from './own-clients.js';
import { choice, duration, lowerCase, options, problemsOf, wholeNumber } from './rules.js';
import { parseStoreUrl, type StoreTarget } from './store-url.js';

export const LOCK_SETTINGS = Symbol.for('nestjs-exclusive-cron:settings');
export const MAX_HISTORY = 10_000;

const matching = (pattern: RegExp, rule: string) => v.pipe(lowerCase(rule), v.regex(pattern, rule));
const NAME_RULE = 'at most 100 printable characters';
const name = v.pipe(v.string(NAME_RULE), v.regex(/^\P{C}{1,100}$/u, NAME_RULE));
const identifier = matching(
  /^[a-z_][a-z0-9_]{0,39}$/,
  'at most 40 letters, digits or underscores, not starting with a digit',
);

/** Each of these has a variable: `storeTimeout` is `LOCK_STORE_TIMEOUT`. */
const scalars = options({
  prefix: v.optional(matching(/^[\w.:@-]{1,64}$/, 'at most 64 letters, digits or any of _ . : @ -'), 'lock'),
  instanceId: v.optional(name, () => `${hostname()}:${process.pid}`),
  appName: v.optional(name, packageName),
  runJobs: v.optional(v.pipe(v.unknown(), v.parseBoolean(undefined, 'true or false')), true),
  jobsOnStoreDown: v.optional(choice('wait', 'skip', 'run'), 'wait'),
  locksOnStoreDown: v.optional(choice('throw', 'run'), 'throw'),
  storeTimeout: v.optional(duration, 2000),
  idlePoll: v.optional(duration, 30_000),
  shutdownTimeout: v.optional(duration, 20_000),
  historyLimit: v.optional(wholeNumber(1, MAX_HISTORY), 100),
  schema: v.optional(identifier),
  table: v.optional(identifier, 'locks'),
  commitSchema: v.optional(identifier),
});

export type Settings = v.InferOutput<typeof scalars> &
  Pick<LockModuleOptions, 'redis' | 'pool' | 'mongo' | 'store' | 'interceptors' | 'attemptInterceptor'> & {
    /** Unset when the app brings its own client, pool or store. */
    target?: StoreTarget;
    /** The variable or option that named the store. Unset if none did, and `NODE_ENV` allowed falling back to memory. */
    source?: string;
    /** `NODE_ENV` in lower case, if it is set. */
    environment?: string;
    clock: Clock;
  };

const variableOf = (option: string) => `LOCK_${option.replace(/[A-Z]/g, '_$&').toUpperCase()}`;

/** Drops what editors and `docker --env-file` leave around a value. Empty means unset. */
const clean = (value: unknown): unknown =>
  typeof value === 'string'
    ? value
        .trim()
        .replace(/^(["'])(.*)\1$/s, '$2')
        .trim() || undefined
    : (value ?? undefined);

export function resolveSettings(
  given: LockModuleOptions = {},
  env: NodeJS.ProcessEnv = process.env,
): Settings {
  const { url, redis, pool, mongo, store, interceptors, attemptInterceptor, clock, ...rest } = given;
  const input: Record<string, unknown> = { ...rest };
  const labels = new Map<string, string>();
  for (const option of Object.keys(scalars.entries)) {
    if (clean(input[option]) === undefined) labels.set(option, variableOf(option));
    input[option] = clean(input[option]) ?? clean(env[variableOf(option)]);
  }
  const result = v.safeParse(scalars, input, { abortPipeEarly: true });
  const problems = problemsOf(result.issues, (path) => labels.get(path) ?? path);

  const sources = Object.entries({ url: clean(url), redis, pool, mongo, store }).filter(
    ([, source]) => source,
  );
  if (sources.length > 1) {
    problems.push(`${sources.map(([option]) => option).join(' and ')} each name a store: give one`);
  }
  problems.push(...problemsOfClients(given));

  const environment = (clean(env.NODE_ENV) as string | undefined)?.toLowerCase();
  let target: StoreTarget | undefined;
  let source = sources.length > 0 ? `the option ${sources[0][0]}` : undefined;
  if (!redis && !pool && !mongo && !store) {
    const [setting, text] =
      Object.entries({ url, LOCK_URL: env.LOCK_URL, REDIS_URL: env.REDIS_URL }).find(([, value]) =>
        clean(value),
      ) ?? [];
    source ??= setting;
    const mayUseMemory = environment === 'development' || environment === 'test';
    try {
      if (setting) target = parseStoreUrl(String(clean(text)), setting);
      else if (mayUseMemory) target = { kind: 'memory' };
      else {
        problems.push(
          'LOCK_URL is not set. Set it to a redis://, postgres://, mysql:// or mongodb:// URL, or to memory: if only one instance ever runs',
        );
      }
    } catch (error) {
      problems.push(messageOf(error));
    }
  }

  if (!result.success || problems.length) throw new LockConfigError(...problems);
  return {
    ...result.output,
    target,
    source,
    redis,
    pool,
    mongo,
    store,
    interceptors,
    attemptInterceptor,
    environment,
    clock: clock ?? (target?.kind === 'memory' ? clockOfTestRunner() : systemClock),
  };
}

function packageName(): string {
  try {
    return String(JSON.parse(readFileSync('package.json', 'utf8')).name || 'app').slice(0, 100);
  } catch {
    return 'app';
  }
}
