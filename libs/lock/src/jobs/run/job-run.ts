import { JobCancelledError, JobStoppingError, LockLostError, type LossReason } from '../../errors.js';
import { type LeaseBackend, NO_BACKEND } from '../../locks/lease/lease-backend.js';
import type { LeaseManager } from '../../locks/lease/lease-manager.js';
import type { Lease } from '../../locks/lease/lease.js';
import { kindOf } from '../../stores/client/failure.js';
import { type Clock, ignore, sleep } from '../../util/clock.js';
import { LazySignal } from '../../util/lazy-signal.js';
import { messageOf } from '../../util/text.js';
import type { RunReport } from '../policy/instance-state.js';
import type { JobPolicy } from '../policy/job-options.js';
import { retryAfter } from '../policy/retry.js';
import { begunBy, entryFor, wentWrong } from '../record/history.js';
import type { Claim, Progress, RunBegun } from '../record/job-record.js';
import type { JobRepository } from '../record/job-repository.js';
import { type CommitScope, type CronRun, Run, type RunContext, type RunControls } from './cron-run.js';
import { endingOf } from './ending.js';
import { resumptionOf } from './resumption.js';
import { outcomeOf, type Ran, type RunInfo, runInfo } from './run-outcome.js';

/** Progress is passed on this often at most, so a short run never writes any. */
const PROGRESS_INTERVAL = 1000;
const CHECKPOINT_RETRY_DELAY = 200;

/** Leave to run a body. */
export interface RunStart {
  claim: Claim;
  /** When the store was asked, on the monotonic clock. */
  askedAt: number;
  /** False if the store is down and never saw the claim. */
  guarded: boolean;
  /** A stored schedule's data, as JSON text. */
  data?: string;
}

export interface RunResult {
  outcome: Ran;
  report: RunReport;
}

interface Surroundings {
  policy: JobPolicy;
  repository: JobRepository;
  leases: LeaseManager;
  clock: Clock;
  commitScope: CommitScope;
  onProgress: (progress: Progress) => void;
}

/** One run of a body under its lease. It changes nothing in the record but the lease: its caller reports the result. */
export class JobRun implements RunContext, RunControls {
  readonly run: CronRun;
  /** Known as soon as the body ends or its lease does. Never rejects. */
  readonly result: Promise<RunResult>;
  open = true;
  /** Its place in `Runner.underWay`. */
  index = 0;
  private readonly begun: RunBegun;
  private readonly lease: Lease;
  /** Aborts when the lease ends, and at `cancel`, which leaves the lease alone. */
  private readonly aborted = new LazySignal();
  private readonly stopped = new LazySignal();
  private isCancelled = false;
  private checkpointed?: true;
  /** Resolves when every checkpoint so far has been stored, or has failed. */
  private saving?: Promise<void>;
  private unsentProgress?: Progress;
  private progressTimer: unknown;
  private resolveResult!: (result: RunResult) => void;

  constructor(
    readonly start: RunStart,
    private readonly around: Surroundings,
  ) {
    const { claim, askedAt, guarded } = start;
    const { key, ttl, timeout } = around.policy;
    this.begun = begunBy(claim);
    if (!guarded) this.begun.unguarded = true;
    this.result = new Promise((resolve) => (this.resolveResult = resolve));
    this.lease = around.leases.hold(
      { key, ttl, renew: true, maxHold: timeout },
      {
        token: guarded ? claim.token : 0,
        askedAt,
        backend: guarded ? this.leaseInRecord() : NO_BACKEND,
        onLost: (_lease, reason) => this.giveUp(reason),
      },
    );
    const resumption = resumptionOf(claim, around.repository);
    if (resumption.resumeFrom !== undefined) this.checkpointed = true;
    this.run = new Run(key, claim, resumption, this, start.data);
  }

  get info(): RunInfo {
    return runInfo(this.key, this.begun);
  }

  get commitScope(): CommitScope {
    return this.around.commitScope;
  }

  get fencingToken(): number {
    return this.lease.fencingToken;
  }

  get guarded(): boolean {
    return this.lease.guarded;
  }

  get signal(): AbortSignal {
    this.abortIfLeaseEnded();
    return this.aborted.signal;
  }

  get stopping(): AbortSignal {
    return this.stopped.signal;
  }

  assertHeld(): void {
    this.abortIfLeaseEnded();
    if (this.aborted.reason) throw this.aborted.reason;
  }

  /** Resolves when the body has ended, which can be long after `result`. Never rejects. */
  async execute(body: (run: CronRun) => unknown): Promise<PromiseSettledResult<unknown>> {
    let end: PromiseSettledResult<unknown>;
    try {
      this.assertHeld();
      end = { status: 'fulfilled', value: await body(this.run) };
    } catch (reason) {
      end = { status: 'rejected', reason };
    }
    this.open = false;
    // A checkpoint that the body did not await must not come after the next attempt has read them.
    if (this.saving) await this.saving;
    this.around.clock.clearTimer(this.progressTimer);
    const loss = this.lease.checkEnded();
    void this.lease.release();
    if (this.aborted.isWatched) this.abortIfLeaseEnded();
    this.finish(loss, end);
    return end;
  }

  /** The shutdown has begun. */
  stop(): void {
    this.stopped.abort(new JobStoppingError(this.key));
  }

  /** As when the shutdown runs out of time. */
  cutOff(): void {
    this.lease.lose('shutdown');
  }

  /** Aborts the signal if the record, as last seen, asks for that. */
  checkCancelled(): void {
    const claim = this.around.repository.record?.claim;
    if (!this.open || !claim?.cancelled || claim.owner !== this.start.claim.owner) return;
    this.isCancelled = true;
    this.aborted.abort(new JobCancelledError(this.key));
  }

  async saveCheckpoint(state: string): Promise<void> {
    if (!this.open) throw new LockLostError(this.key, 'released');
    const saved = (this.saving ?? Promise.resolve()).then(() => this.storeCheckpoint(state));
    this.saving = saved.catch(ignore);
    await saved;
    this.assertHeld();
    if (this.stopped.reason) throw this.stopped.reason;
  }

  noteProgress(progress: Progress): void {
    if (!this.open) return;
    const isTimerSet = this.unsentProgress !== undefined;
    this.unsentProgress = progress;
    if (isTimerSet) return;
    this.progressTimer = this.around.clock.setTimer(() => {
      this.around.onProgress(this.unsentProgress!);
      this.unsentProgress = undefined;
    }, PROGRESS_INTERVAL);
  }

  private get key(): string {
    return this.around.policy.key;
  }

  /** Keeps trying for as long as the lease lasts: an outage that the lease survives must not fail the run. */
  private async storeCheckpoint(state: string): Promise<void> {
    const { repository, clock } = this.around;
    while (this.guarded) {
      this.lease.assertHeld();
      try {
        await repository.checkpoints.save(this.start.claim, state, repository.record);
        this.checkpointed = true;
        return;
      } catch (error) {
        if (error instanceof LockLostError) this.lease.lose(error.reason);
        if (kindOf(error) === 'bug') throw error;
      }
      await sleep(clock, CHECKPOINT_RETRY_DELAY);
    }
  }

  private leaseInRecord(): LeaseBackend {
    const { repository } = this.around;
    const renew = async (ttl: number) => {
      const renewed = await repository.renewLease(this.start.claim, ttl, () => !this.lease.checkEnded());
      // In case the change feed did not bring it.
      this.checkCancelled();
      return renewed;
    };
    // It is the report that frees the job.
    return { key: repository.key, renew, release: async () => true };
  }

  private abortIfLeaseEnded(): void {
    const reason = this.lease.checkEnded();
    if (reason && !this.aborted.reason) this.aborted.abort(new LockLostError(this.key, reason));
  }

  private giveUp(reason: LossReason): void {
    this.abortIfLeaseEnded();
    this.around.clock.clearTimer(this.progressTimer);
    if (this.open) this.finish(reason);
  }

  /** Only the first call counts. Without `body`, that is still running. */
  private finish(loss: LossReason | undefined, body?: PromiseSettledResult<unknown>): void {
    const { claim, guarded } = this.start;
    const { repository, policy } = this.around;
    const { isCancelled, checkpointed } = this;
    const isStopping = this.stopped.reason !== undefined;
    const canBeContinued = guarded && claim.manual !== 'call';
    const status = endingOf({ body, loss, isCancelled, isStopping, canBeContinued });
    const error =
      status === 'succeeded' ? undefined : body?.status === 'rejected' ? body.reason : this.aborted.reason;

    const now = repository.time.now();
    const entry = entryFor(this.begun, status, now);
    if (wentWrong(entry)) entry.error = messageOf(error);
    // A body that reached its end is not run again just because its lease did not.
    const mayRetry = guarded && !isCancelled && body?.status !== 'fulfilled';
    const retry = mayRetry
      ? retryAfter(claim, loss === 'shutdown' ? 'cut-off' : status, now, policy)
      : undefined;
    this.resolveResult({
      outcome: outcomeOf(this.key, entry, error),
      report: { claim: guarded ? claim : undefined, entry, bodyStillRunning: !body, retry, checkpointed },
    });
  }
}
