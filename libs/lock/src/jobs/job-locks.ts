import { Inject, Injectable, Logger } from '@nestjs/common';
import * as v from 'valibot';
import type { Duration } from '../config/duration.js';
import { checkKey, options, validate } from '../config/rules.js';
import { LOCK_SETTINGS, type Settings } from '../config/settings.js';
import { JobNotFoundError, LockConfigError, LockTimeoutError } from '../errors.js';
import { LockProvider } from '../locks/acquire/lock-provider.js';
import { DEFAULT_WAIT, lockOptions } from '../locks/acquire/lock-request.js';
import type { Holding } from '../locks/lock-handle.js';
import { isWorthWaitingFor } from '../stores/client/failure.js';
import { AsyncContext } from '../util/async-context.js';
import { sleep } from '../util/clock.js';
import { quote } from '../util/text.js';
import { parseJob } from './policy/job-options.js';
import { JobRepositories } from './record/job-repositories.js';
import { runContext } from './run/cron-run.js';
import type { JobRun } from './run/job-run.js';
import { scheduleOf } from './schedule/schedule.js';
import type { JobLoop } from './scheduler/job-loop.js';
import { JobScheduler } from './scheduler/job-scheduler.js';
import { resultOf } from './scheduler/runner.js';

export interface JobLockOptions {
  /** How long to wait for a run to end; `Infinity` for ever. Default 10 s. */
  wait?: Duration;
  /** Stops the wait. */
  signal?: AbortSignal;
  /** How long the lock outlives a holder that has gone silent. It is renewed while the body runs, for a day at most. Default 30 s. */
  ttl?: Duration;
}

const { wait, signal } = lockOptions.entries;
const jobLockOptions = options({ wait, signal, ttl: v.optional(v.unknown()) });
const POLL_INTERVAL = 100;

/** The job locks that the calling code is inside. */
const enclosing = new AsyncContext<JobRun[]>();

/** `withJobLock`, and the warning for those who take `withLock` for it. */
@Injectable()
export class JobLocks {
  private readonly logger = new Logger('ExclusiveCron');
  /** The keys of jobs that have also been used for a lock. */
  private readonly sharedKeys = new Set<string>();

  constructor(
    @Inject(JobScheduler) private readonly scheduler: JobScheduler,
    @Inject(JobRepositories) private readonly repositories: JobRepositories,
    @Inject(LOCK_SETTINGS) private readonly settings: Settings,
    @Inject(LockProvider) locks: LockProvider,
  ) {
    locks.onKey = (key) => this.warnIfJobsKey(key);
  }

  async run<T>(key: string, body: (lock: Holding) => T, given: JobLockOptions = {}): Promise<Awaited<T>> {
    checkKey(key);
    const { wait = DEFAULT_WAIT, signal } = validate(jobLockOptions, given);
    if (typeof body !== 'function') {
      throw new LockConfigError(`withJobLock takes a function as its second argument, not ${quote(body)}`);
    }
    const outer = enclosing.current ?? [];
    const held = [runContext.current, ...outer].find((context) => context?.open && context.run.key === key);
    if (held) return await body(held.run);

    const loop = await this.loopFor(key, given.ttl ?? '30s');
    const run = await this.claim(loop, wait, signal);
    const inside = (lock: Holding) => enclosing.run([...outer, run], () => body(lock));
    return resultOf(await this.scheduler.runner.hold(loop, run, inside)) as Awaited<T>;
  }

  /** A loop of its own, which runs no tick, so that it works whether or not this instance has the job. */
  private async loopFor(key: string, ttl: Duration): Promise<JobLoop> {
    const policy = parseJob(key, ttl, { onStoreDown: 'wait' }, 'withJobLock');
    const own = this.scheduler.find(key)?.job;
    if (own) {
      // These two apply if it finds that a run has crashed.
      const { onCrash, onOverlap } = own.policy;
      return this.scheduler.newLoop({ ...own, policy: { ...policy, onCrash, onOverlap } });
    }

    const repository = this.repositories.open(key);
    await repository.read();
    if (!repository.record) throw new JobNotFoundError(key);
    const body = () => {};
    const schedule = scheduleOf(repository.record.schedule);
    const handler = { type: JobLocks, method: body };
    return this.scheduler.newLoop({ policy, schedule, name: 'withJobLock', body, handler, interceptors: [] });
  }

  private async claim(loop: JobLoop, wait: number, signal?: AbortSignal): Promise<JobRun> {
    const { clock } = this.settings;
    const deadline = clock.monotonic() + wait;
    for (;;) {
      signal?.throwIfAborted();
      try {
        return await loop.claimNow('lock');
      } catch (error) {
        const isBusy = error instanceof LockTimeoutError || isWorthWaitingFor(error);
        if (!isBusy || clock.monotonic() >= deadline) throw error;
      }
      await sleep(clock, Math.min(POLL_INTERVAL, deadline - clock.monotonic()));
    }
  }

  private warnIfJobsKey(key: string): void {
    if (!this.scheduler.find(key) || this.sharedKeys.has(key)) return;
    this.sharedKeys.add(key);
    // A job that takes this lock itself is kept out by it.
    if (runContext.current?.run.key === key) return;
    this.logger.warn(
      `The lock ${quote(key)} has the key of a job, but does not keep that job from running. For that, use ExclusiveJobsService.withJobLock`,
    );
  }
}
