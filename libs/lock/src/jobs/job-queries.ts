import { Inject, Injectable } from '@nestjs/common';
import * as v from 'valibot';
import { readDuration } from '../config/duration.js';
import { checkKey, options, validate, wholeNumber } from '../config/rules.js';
import { MAX_HISTORY } from '../config/settings.js';
import { JobNotFoundError, LockConfigError } from '../errors.js';
import { kindOf } from '../stores/client/failure.js';
import { messageOf, quote } from '../util/text.js';
import { Fleet } from './fleet/fleet.js';
import { isAlive, type Member } from './fleet/members.js';
import { type JobStatus, statusOf, unreadableStatus } from './job-status.js';
import { type HistoryEntry, historyOf, wentWrong } from './record/history.js';
import { JobRepositories } from './record/job-repositories.js';
import type { JobRepository } from './record/job-repository.js';

export interface ListOptions {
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
  /** Only what had not ended before this time. Text such as `'24h'` counts back from now. */
  since?: Date | string | number;
}

export interface InstanceStatus {
  /** Its `instanceId`. */
  instance: string;
  app: string;
  /** Its `NODE_ENV`. */
  environment?: string;
  bootedAt: Date;
  /** The keys of the jobs that it has started, sorted. */
  jobs: string[];
}

/** Enough to find the newest entry although the log is in order of writing. */
const GLANCE = 3;
const historyOptions = options({
  limit: v.optional(wholeNumber(1, MAX_HISTORY)),
  failed: v.optional(v.boolean('true or false'), false),
  since: v.optional(v.unknown()),
});
const listOptions = options({
  keys: v.optional(v.array(v.unknown(), 'a list of job keys')),
  history: v.optional(wholeNumber(0, MAX_HISTORY), 0),
});

/** The reading half of `ExclusiveJobsService`. */
@Injectable()
export class JobQueries {
  constructor(
    @Inject(JobRepositories) private readonly repositories: JobRepositories,
    @Inject(Fleet) private readonly fleet: Fleet,
  ) {}

  keys(): Promise<string[]> {
    return this.repositories.keys();
  }

  async list(given: ListOptions): Promise<JobStatus[]> {
    const { history } = validate(listOptions, given);
    const wanted = given.keys?.map((key) => checkKey(key));
    const [keys, members] = await Promise.all([wanted ?? this.keys(), this.fleet.members()]);
    const statuses = await Promise.all(keys.map((key) => this.status(key, history, members)));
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

  async instances(): Promise<InstanceStatus[]> {
    const members = (await this.fleet.members()).filter(isAlive).sort((a, b) => a.bootedAt - b.bootedAt);
    return members.map(({ instance, app, environment, bootedAt, jobs }) => ({
      instance,
      app,
      environment,
      bootedAt: new Date(bootedAt),
      jobs: [...jobs.keys()].filter((key) => !jobs.get(key)!.disabled).sort(),
    }));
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
        readHistory(repository, Math.max(historyLength, GLANCE)),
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

const endOf = ({ startedAt, endedAt, until, scheduledAt }: HistoryEntry): number =>
  startedAt ? Number(endedAt ?? Infinity) : Number(until ?? scheduledAt);

function parseSince(since: unknown, now: number): number {
  const ago = typeof since === 'string' && /[a-z]/i.test(since) ? readDuration(since) : NaN;
  const time = ago ? now - ago : new Date(since as string).getTime();
  if (Number.isNaN(time)) {
    throw new LockConfigError(`since must be a date, or a duration such as '24h', not ${quote(since)}`);
  }
  return time;
}
