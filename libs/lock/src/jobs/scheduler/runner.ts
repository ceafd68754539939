import type { Job, JobBody } from '../job.js';
import type { InstanceState, RunReport } from '../policy/instance-state.js';
import type { JobRepository } from '../record/job-repository.js';
import { runContext } from '../run/cron-run.js';
import { JobRun, type RunStart } from '../run/job-run.js';
import type { LoopServices } from './job-loop.js';

/** The loop that a runner works for. */
export interface RunOwner {
  readonly job: Job;
  readonly state: InstanceState;
  readonly repository: JobRepository;
  wake(): Promise<void>;
}

/** What the body returned. Throws what it threw. */
export function resultOf(end: PromiseSettledResult<unknown>): unknown {
  if (end.status === 'rejected') throw end.reason;
  return end.value;
}

/** Takes the claims that loops have won through to their reports, and knows which runs are under way. */
export class Runner<Loop extends RunOwner = RunOwner> {
  /**
   * From the claim until the body has ended and been reported. For speed with many jobs it is no `Map`: the tables that
   * a busy `Map` outgrows keep runs that have ended in memory until the next full collection.
   */
  readonly underWay: { run: JobRun; loop: Loop }[] = [];
  private isStopping = false;

  constructor(
    private readonly services: Pick<
      LoopServices,
      'settings' | 'leases' | 'events' | 'interceptors' | 'changes' | 'work'
    >,
  ) {}

  /** Every run that begins must be performed, or held. */
  begin(loop: Loop, start: RunStart): JobRun {
    const { leases, changes, work, settings } = this.services;
    const { job, state, repository } = loop;
    const { claim, guarded } = start;
    work.begin();
    state.runStarted(claim, { guarded });
    // Nobody else expects this run, and someone has to notice if it dies.
    if (guarded && claim.manual) void work.track(changes.publish(job.policy.key));
    const run = new JobRun(start, {
      policy: job.policy,
      repository,
      leases,
      clock: settings.clock,
      commitScope: { prefix: settings.prefix, schema: settings.commitSchema },
      onProgress: (progress) => {
        state.runProgressed(claim.owner, progress);
        if (guarded) void loop.wake();
      },
    });
    run.index = this.underWay.length;
    this.underWay.push({ run, loop });
    if (this.isStopping) run.stop();
    return run;
  }

  /** Resolves once the body has ended and the store has been told, or could not be. Never rejects. */
  async perform(loop: RunOwner, run: JobRun, body: JobBody): Promise<PromiseSettledResult<unknown>> {
    const { events, interceptors } = this.services;
    events.started(run);
    const bodyEnded = run.execute((cronRun) =>
      runContext.run(run, () => interceptors.aroundBody(loop.job, cronRun, body)),
    );
    const { outcome, report } = await run.result;
    const reported = this.report(loop, run, report);
    events.ended(outcome);
    await reported;
    const end = await bodyEnded;
    if (report.bodyStillRunning) await this.report(loop, run, { claim: report.claim });
    this.end(run);
    return end;
  }

  /** As `perform`, for a body that only keeps the job from running: it has no events, interceptors or history. */
  async hold(loop: RunOwner, run: JobRun, body: JobBody): Promise<PromiseSettledResult<unknown>> {
    const end = await run.execute(body);
    await this.report(loop, run, { claim: run.start.claim });
    this.end(run);
    return end;
  }

  /** Tells every run, and those that begin later, that the shutdown has begun. */
  stopAll(): void {
    this.isStopping = true;
    for (const { run } of this.underWay.slice()) run.stop();
  }

  private report(loop: RunOwner, run: JobRun, report: RunReport): Promise<void> {
    loop.state.runEnded(run.start.claim.owner, report, this.services.settings.historyLimit);
    return loop.wake();
  }

  private end(run: JobRun): void {
    const last = this.underWay.pop()!;
    last.run.index = run.index;
    if (last.run !== run) this.underWay[run.index] = last;
    this.services.work.end();
  }
}
