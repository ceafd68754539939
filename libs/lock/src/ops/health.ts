import { Inject, Injectable } from '@nestjs/common';
import * as terminus from '@nestjs/terminus';
import { ExclusiveJobsService } from '../jobs/exclusive-jobs.service.js';
import { DistributedLockService } from '../locks/distributed-lock.service.js';
import { messageOf } from '../util/text.js';
import { reusedIfSlow } from '../util/reused-if-slow.js';

const MAX_NAMED = 20;

type Result = terminus.HealthIndicatorResult;

const up = (name: string, details: object): Result => ({ [name]: { ...details, status: 'up' } });

function down(name: string, details: object): Result {
  const result: Result = { [name]: { ...details, status: 'down' } };
  if ('HealthIndicatorService' in terminus) return result;
  // Terminus 10 takes whatever is returned for healthy.
  const { HealthCheckError } = terminus as {
    HealthCheckError: new (message: string, causes: Result) => Error;
  };
  throw new HealthCheckError(`${name} is down`, result);
}

/** List it in the providers of a module that imports `TerminusModule`. */
@Injectable()
export class LockHealthIndicator {
  private readonly listAll = reusedIfSlow(() => this.jobs.list());

  constructor(
    @Inject(DistributedLockService) private readonly locks: DistributedLockService,
    @Inject(ExclusiveJobsService) private readonly jobs: ExclusiveJobsService,
  ) {}

  /** From the last heartbeat, so a probe adds no load. It names no host: health pages are often public. */
  checkStore(name = 'lockStore'): Result {
    const { state, latency } = this.locks.status();
    return state === 'up' ? up(name, { latency: Math.ceil(latency) }) : down(name, { state });
  }

  /** Down if any of the fleet's jobs, or of `keys`, is overdue. */
  async checkJobs(name = 'jobs', keys?: string[]): Promise<Result> {
    let statuses;
    try {
      statuses = await (keys ? this.jobs.list({ keys }) : this.listAll());
    } catch (error) {
      return down(name, { error: (error as { code?: string }).code ?? messageOf(error) });
    }
    const known = new Set(statuses.map(({ key }) => key));
    const overdue = [
      ...statuses.filter((job) => job.overdue).map(({ key }) => key),
      ...(keys ?? []).filter((key) => !known.has(key)),
    ];
    return overdue.length
      ? down(name, { count: overdue.length, overdue: overdue.slice(0, MAX_NAMED) })
      : up(name, { count: statuses.length });
  }
}
