import { Inject, Injectable, type NestInterceptor } from '@nestjs/common';
import type { Observable } from 'rxjs';
import type { Duration } from '../config/duration.js';
import { LockConfigError } from '../errors.js';
import type { Holding } from '../locks/lock-handle.js';
import { quote } from '../util/text.js';
import { JobCommands } from './job-commands.js';
import { type JobLockOptions, JobLocks } from './job-locks.js';
import {
  type FailuresOptions,
  type HistoryOptions,
  type InstanceStatus,
  type JobDetails,
  JobQueries,
  type KeysOptions,
  type ListOptions,
} from './job-queries.js';
import type { JobStatus } from './job-status.js';
import { type JobOptions, parseJob } from './policy/job-options.js';
import type { Failure } from './recent-failures.js';
import type { HistoryEntry } from './record/history.js';
import type { CronRun } from './run/cron-run.js';
import { JobEvents } from './run/job-events.js';
import { RunInterceptors } from './run/run-interceptors.js';
import type { JobEvent } from './run/run-outcome.js';
import type { NewSchedule } from './schedule/override.js';
import { parseSchedule } from './schedule/schedule.js';
import { JobScheduler } from './scheduler/job-scheduler.js';
import { StoredCommands } from './stored/stored-commands.js';
import type { StoredSchedule } from './stored/stored-schedule.js';

export interface JobRegistration extends JobOptions {
  key: string;
  ttl: Duration;
  /** Give `cron` or `every`. */
  cron?: string;
  timeZone?: string;
  every?: Duration;
  handler: (run: CronRun) => unknown;
}

/** Works on every job in the store, whether or not this instance runs it. */
@Injectable()
export class ExclusiveJobsService {
  constructor(
    @Inject(JobScheduler) private readonly scheduler: JobScheduler,
    @Inject(JobQueries) private readonly queries: JobQueries,
    @Inject(JobCommands) private readonly commands: JobCommands,
    @Inject(StoredCommands) private readonly stored: StoredCommands,
    @Inject(JobLocks) private readonly locks: JobLocks,
    @Inject(JobEvents) private readonly jobEvents: JobEvents,
    @Inject(RunInterceptors) private readonly interceptors: RunInterceptors,
  ) {}

  /** What happens on this instance, and what it finds has happened to others. */
  get events(): Observable<JobEvent> {
    return this.jobEvents.stream;
  }

  /** The keys of the fleet's jobs, sorted. */
  keys(options: KeysOptions = {}): Promise<string[]> {
    return this.queries.keys(options);
  }

  list(options: ListOptions = {}): Promise<JobStatus[]> {
    return this.queries.list(options);
  }

  /** Newest first. */
  history(key: string, options: HistoryOptions = {}): Promise<HistoryEntry[]> {
    return this.queries.history(key, options);
  }

  /** Of all jobs, the ticks that went wrong and have not succeeded since. Newest first. */
  failures(options: FailuresOptions = {}): Promise<Failure[]> {
    return this.queries.failures(options);
  }

  /** A job's `data` and checkpoints. They may hold secrets, so `list` leaves them out. */
  details(key: string): Promise<JobDetails> {
    return this.queries.details(key);
  }

  /** The live instances, in the order of their boot. */
  instances(): Promise<InstanceStatus[]> {
    return this.queries.instances();
  }

  /** A run in progress finishes. Ticks are recorded as paused, and are not caught up. */
  pause(key: string): Promise<void> {
    return this.commands.apply(key, { type: 'pause' });
  }

  resume(key: string): Promise<void> {
    return this.commands.apply(key, { type: 'resume' });
  }

  /** Has one instance run the job as soon as it is free, even if paused. It uses up no tick. */
  trigger(key: string): Promise<void> {
    return this.commands.apply(key, { type: 'trigger' });
  }

  /** Has one instance run a past tick again, as its next attempt. A retry that is waiting runs now. */
  rerun(key: string, scheduledAt: Date | string | number): Promise<void> {
    return this.commands.rerun(key, scheduledAt);
  }

  /** Aborts the current run's `signal`, and drops the runs that wait. The job stays locked until the body has ended. */
  cancel(key: string, { waitingOnly = false }: { waitingOnly?: boolean } = {}): Promise<void> {
    return this.commands.cancel(key, waitingOnly);
  }

  /** Gives the whole fleet another schedule. It outlasts deploys, until `null` brings back the one in the code. */
  reschedule(key: string, schedule: NewSchedule | null): Promise<void> {
    return this.commands.reschedule(key, schedule);
  }

  /** Drops all that is stored of the job. An instance that still has the job starts a new record, and so does a stored schedule. */
  forget(key: string): Promise<void> {
    return this.commands.forget(key);
  }

  /** Waits for the job to be free, and runs `body` while the job cannot run. A tick that comes meanwhile runs after it. */
  withJobLock<T>(key: string, body: (lock: Holding) => T, options?: JobLockOptions): Promise<Awaited<T>> {
    return this.locks.run(key, body, options);
  }

  /** Stores a schedule for the whole fleet, or updates the one with this key. With the same values it changes nothing. */
  schedule<Data>(schedule: StoredSchedule<Data>): Promise<void> {
    return this.stored.schedule(schedule);
  }

  /** Removes a stored schedule and its history. A run in progress finishes. False if there was none. */
  unschedule(key: string): Promise<boolean> {
    return this.stored.unschedule(key);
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
    const loop = this.scheduler.find(key);
    if (loop) this.scheduler.remove(loop);
    return loop !== undefined;
  }

  /** Wraps the body of every job from now on. */
  useInterceptors(...interceptors: NestInterceptor[]): void {
    this.interceptors.use(interceptors);
  }
}
