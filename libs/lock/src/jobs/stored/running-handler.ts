import { Turnstile } from '../../util/turnstile.js';
import type { HandlerJob, Job } from '../job.js';
import type { JobPolicy } from '../policy/job-options.js';
import type { Schedule } from '../schedule/schedule.js';
import { Ranking } from './ranking.js';
import type { StoredJob } from './stored-job.js';

/** A handler on this instance. */
export class RunningHandler {
  /** Keeps its runs within `concurrency`. */
  readonly room: Turnstile<StoredJob>;
  ranking: Ranking;
  /** For speed it has a key: a copy that adds a field takes many times as long as one that changes it. */
  private readonly policy: JobPolicy;

  constructor(
    readonly job: HandlerJob,
    instanceId: string,
    /** It was up for the ticks after this time, on the monotonic clock. */
    public upSince: number,
  ) {
    this.room = new Turnstile(job.policy.concurrency, (waiting) => waiting.takeTurn());
    this.policy = { ...job.policy, key: '' };
    this.ranking = new Ranking(instanceId);
  }

  get name(): string {
    return this.job.policy.handlerName;
  }

  jobFor(key: string, schedule: Schedule): Job {
    const { name, body, handler, interceptors } = this.job;
    return { policy: { ...this.policy, key }, schedule, name, body, handler, interceptors };
  }
}
