import { Inject, Injectable } from '@nestjs/common';
import { type HealthIndicatorResult, HealthIndicatorService } from '@nestjs/terminus';
import { messageOf } from '../errors.js';
import { ExclusiveJobsService } from '../jobs/exclusive-jobs.service.js';
import { DistributedLockService } from '../locks/distributed-lock.service.js';

const MAX_NAMED = 20;

/** List it in the providers of a module that imports `TerminusModule`. */
@Injectable()
export class LockHealthIndicator {
  constructor(
    @Inject(HealthIndicatorService) private readonly indicators: HealthIndicatorService,
    @Inject(DistributedLockService) private readonly locks: DistributedLockService,
    @Inject(ExclusiveJobsService) private readonly jobs: ExclusiveJobsService,
  ) {}

  /** From the last heartbeat, so a probe adds no load. It names no host: health pages are often public. */
  checkStore(name = 'lockStore'): HealthIndicatorResult {
    const { state, latency } = this.locks.status();
    const indicator = this.indicators.check(name);
    return state === 'up' ? indicator.up({ latency: Math.ceil(latency) }) : indicator.down({ state });
  }

  /** Down if any of the fleet's jobs, or of `keys`, is overdue. */
  async checkJobs(name = 'jobs', keys?: string[]): Promise<HealthIndicatorResult> {
    const indicator = this.indicators.check(name);
    try {
      const statuses = await this.jobs.list({ keys });
      const known = new Set(statuses.map(({ key }) => key));
      const overdue = [
        ...statuses.filter((job) => job.overdue).map(({ key }) => key),
        ...(keys ?? []).filter((key) => !known.has(key)),
      ];
      return overdue.length
        ? indicator.down({ count: overdue.length, overdue: overdue.slice(0, MAX_NAMED) })
        : indicator.up({ count: statuses.length });
    } catch (error) {
      return indicator.down({ error: (error as { code?: string }).code ?? messageOf(error) });
    }
  }
}
