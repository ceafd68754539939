import { Inject, Injectable, type NestInterceptor, NotFoundException } from '@nestjs/common';
import type { Observable } from 'rxjs';
import * as v from 'valibot';
import type { Duration } from '../config/duration.js';
import { checkKey, options, validate, wholeNumber } from '../config/rules.js';
import { LOCK_SETTINGS, MAX_HISTORY, type Settings } from '../config/settings.js';
import { LockConfigError, LockTimeoutError, quote } from '../errors.js';
import { instanceOf } from '../locks/owner.js';
import { Stores } from '../stores/stores.js';
import type { CronRun } from './cron-run.js';
import { MAX_DUE } from './draft.js';
import { type JobOptions, parseJob } from './job-options.js';
import { type Due, type JobRecord, recordKey, revised } from './job-record.js';
import { JobScheduler } from './job-scheduler.js';
import { type HistoryEntry, historyOf, type JobStatus, statusOf } from './job-status.js';
import type { JobEvent } from './run-outcome.js';
import { parseSchedule, scheduleOf } from './schedule.js';

export interface JobRegistration extends JobOptions {
  key: string;
  ttl: Duration;
  /** Give `cron` or `every`. */
  cron?: string;
  timeZone?: string;
  every?: Duration;
  handler: (run: CronRun) => unknown;
}

export interface ListOptions {
  /** Only these jobs. */
  keys?: string[];
  /** Include this many history entries of each. */
  history?: number;
}

/** No instance has registered a job with this key, or it has been forgotten. */
export class JobNotFoundError extends NotFoundException {
  override readonly name = 'JobNotFoundError';
  readonly code = 'JOB_NOT_FOUND';

  constructor(readonly key: string) {
    super(`There is no job ${quote(key)} under this store and prefix`);
  }
}

const PREFIX = recordKey('');
/** Enough to find the newest entry although the log is in order of writing. */
const GLANCE = 3;
const historyOptions = options({ limit: v.optional(wholeNumber(1, MAX_HISTORY)) });
const listOptions = options({
  keys: v.optional(v.array(v.unknown(), 'a list of job keys')),
  history: v.optional(wholeNumber(0, MAX_HISTORY), 0),
});

/** Works on every job in the store, whether or not this instance runs it. */
@Injectable()
export class ExclusiveJobsService {
  constructor(
    @Inject(JobScheduler) private readonly scheduler: JobScheduler,
    @Inject(Stores) private readonly stores: Stores,
    @Inject(LOCK_SETTINGS) private readonly settings: Settings,
  ) {}

  /** What happens on this instance, and what it finds has happened to others. */
  get events(): Observable<JobEvent> {
    return this.scheduler.runner.events.stream;
  }

  /** The keys of the fleet's jobs, sorted. */
  async keys(): Promise<string[]> {
    const names = await Promise.all(
      this.stores.links.map((link) => link.call(() => link.store.recordKeys())),
    );
    return names
      .flat()
      .filter((name) => name.startsWith(PREFIX))
      .map((name) => name.slice(PREFIX.length))
      .sort();
  }

  async list(given: ListOptions = {}): Promise<JobStatus[]> {
    const { history } = validate(listOptions, given);
    const keys = given.keys ?? (await this.keys());
    const statuses = keys.map(async (key) => {
      const job = await this.inspect(key, Math.max(history, GLANCE));
      if (!job) return [];
      const status = statusOf(key, job.record, job.expiresIn, job.entries, job.now);
      return history ? { ...status, history: job.entries.slice(0, history) } : status;
    });
    return (await Promise.all(statuses)).flat();
  }

  /** Newest first. */
  async history(key: string, given: { limit?: number } = {}): Promise<HistoryEntry[]> {
    const { limit = this.settings.historyLimit } = validate(historyOptions, given);
    const job = await this.inspect(key, limit + GLANCE);
    if (!job) throw new JobNotFoundError(key);
    return job.entries.slice(0, limit);
  }

  /** A run in progress finishes. Ticks are recorded as paused, and are not caught up. */
  pause(key: string): Promise<void> {
    return this.change(key, (record) => revised(record, { paused: true }));
  }

  resume(key: string): Promise<void> {
    return this.change(key, (record) => revised(record, { paused: undefined }));
  }

  /** Has one instance run the job as soon as it is free, even if paused. It uses up no tick. */
  trigger(key: string): Promise<void> {
    return this.enqueue(key, { tick: 0, attempt: 1, manual: 'trigger', at: 0 });
  }

  /** Has one instance run a past tick again, as its next attempt. */
  async rerun(key: string, scheduledAt: Date | string | number): Promise<void> {
    const tick = new Date(scheduledAt).getTime();
    const job = await this.inspect(key, MAX_HISTORY);
    if (!job) throw new JobNotFoundError(key);
    const attempts = job.entries
      .filter((entry) => Number(entry.scheduledAt) === tick)
      .map(({ attempt = 0 }) => attempt);
    if (
      !attempts.length &&
      !(tick <= job.record.tick && scheduleOf(job.record.schedule).next(tick - 1) === tick)
    ) {
      throw new LockConfigError(`${quote(scheduledAt)} is not a past tick of job ${quote(key)}`);
    }
    await this.enqueue(key, { tick, attempt: Math.max(0, ...attempts) + 1, manual: 'rerun', at: 0 });
  }

  /** Drops the job's record and history. An instance that still has the job starts a new record. */
  forget(key: string): Promise<void> {
    return this.change(key, ({ running, claim }, expiresIn) => {
      // The record is the running job's lock.
      if (running && expiresIn > 0) {
        throw new LockTimeoutError(
          key,
          instanceOf(claim!.owner),
          'is running: pause it and wait for the run to end',
        );
      }
      return undefined;
    });
  }

  /** Adds a job on this instance. Wrong settings throw at once; the promise resolves when the store has been told. */
  register({ key, ttl, cron, timeZone, every, handler, ...given }: JobRegistration): Promise<void> {
    const owner = `job ${quote(key)}`;
    if (typeof handler !== 'function') throw new LockConfigError(`handler of ${owner} must be a function`);
    if ((cron === undefined) === (every === undefined)) {
      throw new LockConfigError(`Give ${owner} either cron or every`);
    }
    const policy = parseJob(key, ttl, given, owner);
    const schedule = parseSchedule({ cron, timeZone, every }, owner);
    const loop = this.scheduler.add({
      policy,
      schedule,
      name: 'registered',
      handler: { type: ExclusiveJobsService, method: handler },
      interceptors: [],
      body: handler,
    });
    return this.scheduler.start(loop);
  }

  /** Stops a job on this instance. A run in progress finishes, and the record stays until `forget`. */
  unregister(key: string): boolean {
    const loop = this.scheduler.loops.get(key);
    if (loop) this.scheduler.remove(loop);
    return loop !== undefined;
  }

  /** Wraps the body of every job from now on. */
  useInterceptors(...interceptors: NestInterceptor[]): void {
    const { runner } = this.scheduler;
    runner.aroundBodies = [...runner.aroundBodies, ...interceptors];
  }

  private async inspect(key: string, limit: number) {
    const name = recordKey(checkKey(key));
    const link = this.stores.linkFor(name);
    // The record first: what leaves it goes into the log, so nothing falls between the two reads.
    const { body, expiresIn } = await link.reads.add(name);
    if (body === null) return undefined;
    const record: JobRecord = JSON.parse(body);
    const log = await link.logs.add({ key: name, limit });
    const now = link.time.now();
    return { record, expiresIn, now, entries: historyOf(record, expiresIn, log, now) };
  }

  private enqueue(key: string, added: Due): Promise<void> {
    return this.change(key, (record) => {
      const due = record.due ?? [];
      // Asked twice before it could run, as by a double click or a retried write, it runs once.
      if (due.some(({ tick }) => tick === added.tick)) return record;
      if (due.length >= MAX_DUE) {
        throw new LockTimeoutError(key, undefined, `already has ${MAX_DUE} runs waiting`);
      }
      return revised(record, { due: [...due, added] });
    });
  }

  private async change(
    key: string,
    edit: (record: JobRecord, expiresIn: number) => JobRecord | undefined,
  ): Promise<void> {
    const ledger = this.scheduler.ledgerFor(checkKey(key));
    await ledger.read();
    if (!(await ledger.update((record) => record && { record: edit(record, ledger.expiresIn) }))) {
      throw new JobNotFoundError(key);
    }
    await this.scheduler.changed(key);
  }
}
