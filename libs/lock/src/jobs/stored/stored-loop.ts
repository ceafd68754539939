import { detached } from '../../util/async-context.js';
import type { Job } from '../job.js';
import type { JobRepository } from '../record/job-repository.js';
import type { NotRun } from '../run/run-outcome.js';
import { JobLoop, type LoopServices } from '../scheduler/job-loop.js';

/** What decides when a `StoredLoop` wakes. */
export interface LoopKeeper {
  /** How many instances ask for the job's ticks before this one. */
  readonly rank: number;
  passEnded(loop: StoredLoop): void;
}

/** With many schedules, a line for each tick that runs elsewhere or a little later would drown the log. */
const isRoutine = ({ status, reason }: NotRun): boolean =>
  ['claimed', 'superseded'].includes(reason) || (status === 'deferred' && reason === 'overlap');

/** The loop of a stored schedule. It starts a run only in `takeTurn`: any other pass leaves a due tick waiting in the record. */
export class StoredLoop extends JobLoop {
  constructor(
    job: Job,
    repository: JobRepository,
    services: LoopServices,
    private readonly keeper: LoopKeeper,
  ) {
    super(job, repository, services);
  }

  /** It could be thrown away, and made again when it is needed. */
  get isAtRest(): boolean {
    return this.passCount === 0 && this.state.isAtRest;
  }

  /** A pass for which its handler has room. Resolves when the room is free again. Never rejects. */
  async takeTurn(): Promise<void> {
    try {
      const run = await detached(() => this.enqueue(() => this.pass({ mayClaim: true })));
      await run?.result;
    } catch (error) {
      this.onBug(error);
    }
  }

  protected passOnWake(): Promise<unknown> {
    return this.pass({ mayClaim: false });
  }

  protected passEnded(): void {
    this.keeper.passEnded(this);
  }

  protected override get expectsToLose(): boolean {
    return this.keeper.rank > 0 && this.state.reports.length === 0;
  }

  protected override reportSkip(tick: number): void {
    if (this.keeper.rank === 0) super.reportSkip(tick);
  }

  protected override notRun(outcome: NotRun): void {
    // The second instance also tells of what keeps it from stepping in, because the first may be dead.
    const ranksThatTell = outcome.reason === 'store-down' || outcome.reason === 'error' ? 2 : 1;
    if (this.keeper.rank < ranksThatTell && !isRoutine(outcome)) super.notRun(outcome);
  }
}
