import { Turnstile } from '../../util/turnstile.js';
import type { HandlerJob } from '../job.js';
import { Ranking } from './ranking.js';
import type { StoredJob } from './stored-job.js';

/** A handler on this instance. */
export class RunningHandler {
  /** Keeps its runs within `concurrency`. */
  readonly room: Turnstile<StoredJob>;
  ranking: Ranking;
  /** It was up for the ticks after this time, on the monotonic clock. */
  upSince = Infinity;

  constructor(
    readonly job: HandlerJob,
    instanceId: string,
  ) {
    this.room = new Turnstile(job.policy.concurrency, (waiting) => waiting.takeTurn());
    this.ranking = new Ranking(instanceId);
  }

  get name(): string {
    return this.job.policy.handlerName;
  }
}
