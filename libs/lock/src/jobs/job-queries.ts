import { Inject, Injectable } from '@nestjs/common';
import * as v from 'valibot';
import { readDuration } from '../config/duration.js';
import { checkKey, options, validate, wholeNumber } from '../config/rules.js';
import { MAX_HISTORY } from '../config/settings.js';
import { JobNotFoundError, LockConfigError } from '../errors.js';
import { kindOf } from '../stores/client/failure.js';
import { mapLimited, MAX_PARALLEL } from '../util/map-limited.js';
import { reusedIfSlow } from '../util/reused-if-slow.js';
import { messageOf, quote } from '../util/text.js';
import { Fleet } from './fleet/fleet.js';
import { isAlive, type Member } from './fleet/members.js';
import { type JobStatus, statusOf, unreadableStatus } from './job-status.js';
import { type Failure, isNeutral, unresolved } from './recent-failures.js';
import { type HistoryEntry, historyOf, wentWrong } from './record/history.js';
import { JobRepositories } from './record/job-repositories.js';
import { scheduleOf } from './schedule/schedule.js';
import type { JobRepository } from './record/job-repository.js';

export interface KeysOptions {
  /** Only the stored schedules of this handler. */
  handler?: string;
  /** Only keys that start with this. */
  prefix?: string;
  /** Only keys that sort after this one. For the next page, give the last key of the one before. */
  after?: string;
  /** At most this many. */
  limit?: number;
}

export interface ListOptions extends KeysOptions {
  /** Only these jobs. */
  keys?: string[];
  /** Include this many history entries of each. */
  history?: number;
}

export interface HistoryOptions {
  /** Default: all that are kept. */
  limit?: number;
  /** Only what went wrong: `failed`, `timed-out`, `interrupted`, `lease-lost`, `missed` and `store-down`. */
  failed?: boolean;
  /** Only what had not ended before this time. A duration such as `'24h'` counts back from now. */
  since?: Date | string | number;
}

export interface FailuresOptions extends Pick<HistoryOptions, 'since'> {
  /** Only this job's. */
  key?: string;
  /** Default 100. */
  limit?: number;
}

export interface JobDetails {
  /** Of a stored schedule. */
  data?: unknown;
  /** The last of each tick that still has one, oldest first. */
  checkpoints: { scheduledAt: Date; attempt: number; state: unknown }[];
}

export interface InstanceStatus {
  /** Its `instanceId`. */
  instance: string;
  app: string;
  /** Its `NODE_ENV`. */
  environment?: string;
  bootedAt: Date;
  /** Its clock minus the store's, in milliseconds, to within a second. Ticks follow the store's. */
  clockOffset?: number;
  /** The keys of the jobs that it has started, sorted. */
  jobs: string[];
  /** The names of the handlers whose stored schedules it runs, sorted. */
  handlers: string[];
}

/** Enough to find the newest entry although the log is in order of writing. */
const GLANCE = 3;
const historyOptions = options({
  limit: v.optional(wholeNumber(1, MAX_HISTORY)),
  failed: v.optional(v.boolean('true or false'), false),
  since: v.optional(v.unknown()),
});
const failuresOptions = options({
  key: v.optional(v.string('a job key')),
  limit: v.optional(wholeNumber(1, MAX_HISTORY), 100),
  since: v.optional(v.unknown()),
});
const keysOptions = options({
  handler: v.optional(v.string('text')),
  prefix: v.optional(v.string('text')),
  after: v.optional(v.string('text')),
  limit: v.optional(wholeNumber(1, 1e9)),
});
const listOptions = options({
  ...keysOptions.entries,
  keys: v.optional(v.array(v.unknown(), 'a list of job keys')),
  history: v.optional(wholeNumber(0, MAX_HISTORY), 0),
});

/** The reading half of `ExclusiveJobsService`. */
@Injectable()
export class JobQueries {
  /** The pages after the first reuse them, so that paging through many jobs does not list them all for each page. */
  private readonly recentKeys = reusedIfSlow(() => this.repositories.keys());

  constructor(
    @Inject(JobRepositories) private readonly repositories: JobRepositories,
    @Inject(Fleet) private readonly fleet: Fleet,
  ) {}

  async keys(given: KeysOptions): Promise<string[]> {
    return this.select(validate(keysOptions, given));
  }

  async list(given: ListOptions): Promise<JobStatus[]> {
    const { history, keys: _, ...selection } = validate(listOptions, given);
    const wanted = given.keys?.map((key) => checkKey(key));
    const [keys, members] = await Promise.all([this.select(selection, wanted), this.fleet.members()]);
    const statuses = await mapLimited(keys, (key) => this.status(key, history, members));
    return statuses.filter((status) => status !== undefined);
  }

  async history(key: string, given: HistoryOptions): Promise<HistoryEntry[]> {
    const { limit, failed, since } = validate(historyOptions, given);
    const repository = this.repositories.open(checkKey(key));
    const isFiltered = failed || since !== undefined;
    const logLength = limit === undefined || isFiltered ? MAX_HISTORY : limit + GLANCE;
    const entries = await readHistory(repository, logLength, { withFailures: true });
    if (!entries) throw new JobNotFoundError(key);
    const from = since === undefined ? -Infinity : parseSince(since, repository.time.now());
    return entries.filter((entry) => (!failed || wentWrong(entry)) && endOf(entry) >= from).slice(0, limit);
  }

  async failures(given: FailuresOptions): Promise<Failure[]> {
    const { key: only, limit, since } = validate(failuresOptions, given);
    const from = since === undefined ? -Infinity : parseSince(since, this.repositories.now());
    const [keys, withLog] =
      only === undefined
        ? await Promise.all([this.repositories.keys(), this.repositories.keysWithFailures()])
        : [[checkKey(only)], [only]];
    const hasLog = new Set(withLog);
    const latest = await mapLimited(keys, async (key) => {
      const at = this.repositories.open(key).lastFailureAt({ hasFailureLog: hasLog.has(key) });
      return { key, at: await unlessUnreadable(at, -Infinity) };
    });
    const candidates = latest
      .filter(({ at }) => at > -Infinity && at >= from)
      .sort((a, b) => (a.at > b.at ? -1 : 1));

    // The jobs that failed last come first, so the rest need not be read once there are enough that are newer.
    let found: Failure[] = [];
    const hasEnough = (at: number) => found.length === limit && endOf(found.at(-1)!) >= at;
    for (let first = 0; first < candidates.length && !hasEnough(candidates[first].at); first += limit) {
      const more = await mapLimited(candidates.slice(first, first + limit), ({ key }) =>
        unlessUnreadable(this.unresolvedOf(key), []),
      );
      found = [...found, ...more.flat().filter((entry) => endOf(entry) >= from)];
      found = found.sort((a, b) => endOf(b) - endOf(a)).slice(0, limit);
    }
    return found;
  }

  async details(key: string): Promise<JobDetails> {
    const repository = this.repositories.open(checkKey(key));
    const [control, { unfinished, succeeded }] = await Promise.all([
      repository.control.read(),
      repository.checkpoints.record.read(),
      repository.read(),
    ]);
    if (!repository.record) throw new JobNotFoundError(key);
    const data = control.stored?.data;
    return {
      data: data === undefined ? undefined : JSON.parse(data),
      checkpoints: [...(succeeded ? [succeeded] : []), ...unfinished].map(({ tick, attempt, state }) => ({
        scheduledAt: new Date(tick),
        attempt,
        state: JSON.parse(state),
      })),
    };
  }

  async instances(): Promise<InstanceStatus[]> {
    const members = (await this.fleet.members()).filter(isAlive).sort((a, b) => a.bootedAt - b.bootedAt);
    return members.map(({ instance, app, environment, bootedAt, clockOffset, jobs, handlers = [] }) => ({
      instance,
      app,
      environment,
      bootedAt: new Date(bootedAt),
      clockOffset,
      jobs: [...jobs.keys()].filter((key) => !jobs.get(key)!.disabled).sort(),
      handlers: handlers.map(({ name }) => name).sort(),
    }));
  }

  /** From `among`, or from all the fleet's jobs. */
  private async select(
    { handler, prefix = '', after = '', limit = Infinity }: KeysOptions,
    among?: string[],
  ) {
    const all = among ?? (await this.recentKeys({ fresh: !after }));
    const keys = all.filter((key) => key > after && key.startsWith(prefix));
    if (handler === undefined) return keys.slice(0, limit);
    const found: string[] = [];
    for (let first = 0; first < keys.length && found.length < limit; first += MAX_PARALLEL) {
      const some = keys.slice(first, first + MAX_PARALLEL);
      const handlers = await Promise.all(some.map((key) => this.handlerOf(key)));
      found.push(...some.filter((_, index) => handlers[index] === handler));
    }
    return found.slice(0, limit);
  }

  private async unresolvedOf(key: string): Promise<Failure[]> {
    const repository = this.repositories.open(key);
    const history = await readHistory(repository, MAX_HISTORY, { withFailures: true });
    if (!history) return [];
    return unresolved(history, scheduleOf(repository.record!.schedule)).map((entry) => ({ key, ...entry }));
  }

  private async handlerOf(key: string): Promise<string | undefined> {
    return (await unlessUnreadable(this.repositories.open(key).control.read(), undefined))?.stored?.handler;
  }

  /** A record that cannot be read must not hide the other jobs. */
  private async status(
    key: string,
    historyLength: number,
    members: Member[],
  ): Promise<JobStatus | undefined> {
    const withHistory = (status: JobStatus, history: HistoryEntry[]) =>
      historyLength > 0 ? { ...status, history: history.slice(0, historyLength) } : status;
    const repository = this.repositories.open(key);
    try {
      const [history, control] = await Promise.all([
        readTellingHistory(repository, Math.max(historyLength, GLANCE)),
        repository.control.read(),
      ]);
      const { record, leaseLeft } = repository;
      if (!record || !history) return undefined;
      const job = { record, control, leaseLeft, history, now: repository.time.now() };
      return withHistory(statusOf(key, job, members), history);
    } catch (error) {
      if (kindOf(error) !== 'bug') throw error;
      return withHistory(unreadableStatus(key, messageOf(error)), []);
    }
  }
}

/** Undefined if the job has no record. */
async function readHistory(repository: JobRepository, logLength: number, logs?: { withFailures: boolean }) {
  // The record first: what leaves it goes into the log, so nothing falls between the two reads.
  await repository.read();
  const { record, leaseLeft } = repository;
  return (
    record && historyOf(record, leaseLeft, await repository.readLog(logLength, logs), repository.time.now())
  );
}

/** Reads further back if the newest entries do not tell whether the job works. */
async function readTellingHistory(repository: JobRepository, logLength: number) {
  const history = await readHistory(repository, logLength);
  const mayHideFailure = history && history.length >= logLength && history.every(isNeutral);
  return mayHideFailure ? readHistory(repository, MAX_HISTORY) : history;
}

/** A record that cannot be read must not hide the other jobs. */
function unlessUnreadable<T, Otherwise>(work: Promise<T>, otherwise: Otherwise): Promise<T | Otherwise> {
  return work.catch((error: unknown) => (kindOf(error) === 'bug' ? otherwise : Promise.reject(error)));
}

const endOf = ({ startedAt, endedAt, until, scheduledAt }: HistoryEntry): number =>
  startedAt ? Number(endedAt ?? Infinity) : Number(until ?? scheduledAt);

function parseSince(since: unknown, now: number): number {
  // A number up to ten years is a duration, and a larger one a timestamp. `Date` would take text such as "7" for a date.
  const ago = typeof since === 'number' || /[a-z]/i.test(String(since)) ? readDuration(since) : NaN;
  const mayBeDate = typeof since === 'number' || /\d{4}/.test(String(since));
  const time = ago ? now - ago : mayBeDate ? new Date(since as string).getTime() : NaN;
  if (Number.isNaN(time)) {
    throw new LockConfigError(`since must be a date, or a duration such as '24h', not ${quote(since)}`);
  }
  return time;
}
