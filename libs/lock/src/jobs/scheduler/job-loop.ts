import type { Settings } from '../../config/settings.js';
import { LockStoreUnavailableError, LockTimeoutError } from '../../errors.js';
import type { LeaseManager } from '../../locks/lease/lease-manager.js';
import { instanceOf, newOwner } from '../../locks/lease/owner.js';
import { kindOf } from '../../stores/client/failure.js';
import { detached } from '../../util/async-context.js';
import type { InFlight } from '../../util/in-flight.js';
import { SerialQueue } from '../../util/serial-queue.js';
import { messageOf } from '../../util/text.js';
import type { Fleet } from '../fleet/fleet.js';
import type { Job, JobBody } from '../job.js';
import type { DirectRequest, Wait } from '../policy/decide.js';
import { decideOffline } from '../policy/decide-offline.js';
import { explainSkip } from '../policy/explain-skip.js';
import { type InstanceState, newInstanceState } from '../policy/instance-state.js';
import type { ChangeFeed } from '../record/change-feed.js';
import type { Attempt } from '../record/job-record.js';
import type { JobRepository } from '../record/job-repository.js';
import type { JobEvents } from '../run/job-events.js';
import type { JobRun, RunStart } from '../run/job-run.js';
import type { RunInterceptors } from '../run/run-interceptors.js';
import type { NotRun } from '../run/run-outcome.js';
import { jitterOf } from '../schedule/timetable.js';
import { productionsJobError } from './align.js';
import { dataOf, reconcile } from './reconcile.js';
import { resultOf, type Runner } from './runner.js';

/** What all the loops of an instance share. */
export interface LoopServices {
  settings: Settings;
  leases: LeaseManager;
  events: JobEvents;
  interceptors: RunInterceptors;
  changes: ChangeFeed;
  fleet: Fleet;
  runner: Runner<JobLoop>;
  /** Runs and passes, which a shutdown waits for. */
  work: InFlight;
  /** Loops to wake when the store is ready again. */
  stalled: Set<JobLoop>;
}

const NO_WAIT: Wait = { wakeAt: Infinity };

/**
 * One job on this instance. Each time that it wakes it makes a pass: reconcile the record, then run or skip.
 * When it wakes is up to `DeclaredLoop` for a job in the code, and to `StoredJob` for a stored schedule.
 */
export abstract class JobLoop {
  readonly state: InstanceState;
  /** What the last pass ended in waiting for, besides the next tick. */
  wait = NO_WAIT;
  /** Passes that have not ended. */
  protected passCount = 0;
  private readonly passes = new SerialQueue();
  private queuedPass?: Promise<void>;
  private currentRun?: JobRun;
  private loggedError?: string;
  private hasReportedClash = false;

  constructor(
    readonly job: Job,
    readonly repository: JobRepository,
    protected readonly services: LoopServices,
  ) {
    const { appName, instanceId, environment } = services.settings;
    this.state = newInstanceState({
      source: `${appName}/${job.name}`,
      schedule: job.schedule,
      jitter: jitterOf(job.policy.key, job.policy.jitter),
      environment,
      newOwner: () => newOwner(instanceId),
    });
  }

  /** Someone has changed the job by hand, or an instance has left. */
  fleetChanged(): Promise<void> {
    this.state.fleetChanged();
    return this.wake();
  }

  clockStepped(reading: { step: number; first: boolean }): void {
    this.state.clockStepped(reading, this.now());
    if (this.state.active) void this.wake();
  }

  /** Resolves once a pass that began after this call has ended. Never rejects. */
  wake(): Promise<void> {
    // Detached, or a job that is triggered inside `withLock` would share that lock.
    this.queuedPass ??= detached(() => this.enqueue(() => this.onWake()).catch((error) => this.onBug(error)));
    return this.queuedPass;
  }

  /** Runs `body` now, under the job's lock. It uses up no tick, and throws if the job is running. */
  async call(body: JobBody): Promise<unknown> {
    const run = await this.claimNow('call');
    return resultOf(await this.services.runner.perform(this, run, body));
  }

  /** Throws `LockTimeoutError` if the job is running. The caller must perform or hold the run. */
  claimNow(request: DirectRequest): Promise<JobRun> {
    return this.enqueue(() => this.passFor(request));
  }

  /** Sets the timer for the next pass. */
  protected abstract passEnded(): void;

  /** The pass that `wake` asks for. */
  protected abstract passOnWake(): Promise<unknown>;

  /** Another instance has probably dealt with the tick, so the record is read before anything is tried. */
  protected get expectsToLose(): boolean {
    return false;
  }

  protected now(): number {
    return this.repository.time.now();
  }

  private get onStoreDown() {
    return this.job.policy.onStoreDown ?? this.services.settings.jobsOnStoreDown;
  }

  private async onWake(): Promise<void> {
    this.queuedPass = undefined;
    await this.passOnWake();
  }

  /** Passes run one after another. */
  protected enqueue<T>(pass: () => Promise<T>): Promise<T> {
    const { state } = this;
    const { work } = this.services;
    work.begin();
    this.passCount++;
    return this.passes.run(async () => {
      try {
        return await pass();
      } finally {
        this.passCount--;
        if (!state.currentRun) this.currentRun = undefined;
        this.currentRun?.checkCancelled();
        work.end();
        this.passEnded();
      }
    });
  }

  /** Gives the run that it has started, if any. Unless it may claim, it starts none. */
  protected async pass({ mayClaim }: { mayClaim: boolean }): Promise<JobRun | void> {
    const { state, repository } = this;
    const beganAt = this.now();
    const { timetable } = state;
    const tickAtFirst = state.dueTick(beganAt);
    // The pass may find that another schedule is in force, or that the job is production's.
    const dueTick = () =>
      state.timetable === timetable && !state.standsBy ? tickAtFirst : state.dueTick(beganAt);
    let start: RunStart | undefined;
    try {
      start = await this.reconcile({ mayClaim });
    } catch (error) {
      if (kindOf(error) === 'bug') return this.onBug(error, dueTick());
      return this.onStoreFailure(error as LockStoreUnavailableError, dueTick(), { mayClaim });
    }

    const tick = dueTick();
    if (start) {
      // The claim may be for a retry or an earlier tick, and then this tick is still due.
      if (tick !== undefined && repository.record!.tick >= tick) state.tickHandled(tick);
      return this.attempt(start);
    }
    if (tick !== undefined) {
      state.tickHandled(tick);
      this.reportSkip(tick);
    }
  }

  private async passFor(request: DirectRequest): Promise<JobRun> {
    const { job, state } = this;
    let start: RunStart | undefined;
    try {
      start = await this.reconcile({ request, mayClaim: true });
    } catch (error) {
      const mayGoAhead =
        error instanceof LockStoreUnavailableError && error.isOutage && this.onStoreDown === 'run';
      if (!mayGoAhead) throw error;
      if (!state.currentRun && !state.standsBy) {
        start = this.unguarded({ tick: Math.floor(this.now()), attempt: 1, manual: 'call' });
      }
    }
    if (start) return this.beginRun(start);
    if (state.standsBy) throw productionsJobError(job.policy.key, state.environment);
    const holder = this.repository.record?.claim?.owner;
    throw new LockTimeoutError(job.policy.key, holder && instanceOf(holder), 'is already running');
  }

  /** Gives the claim to run, if this instance won one. */
  private async reconcile({
    request,
    mayClaim,
  }: {
    request?: DirectRequest;
    mayClaim: boolean;
  }): Promise<RunStart | undefined> {
    const { repository, state, services, expectsToLose } = this;
    const { stalled } = services;
    this.wait = NO_WAIT;
    stalled.delete(this);
    try {
      const result = await repository.serialized(() =>
        reconcile({ repository, policy: this.job.policy, state, services, expectsToLose, request, mayClaim }),
      );
      this.loggedError = undefined;
      if ('claim' in result) return result;
      this.wait = result;
      return undefined;
    } catch (error) {
      state.storeFailed();
      if (kindOf(error) !== 'bug') stalled.add(this);
      throw error;
    }
  }

  /** A clash within one app is reported once, because every deploy that renames a class looks like one. */
  protected reportSkip(tick: number): void {
    const { job, state, repository } = this;
    const situation = {
      record: repository.record,
      leaseExpired: false,
      now: this.now(),
      policy: job.policy,
      state,
    };
    const outcome = explainSkip(tick, situation, { ignoresRenames: this.hasReportedClash });
    if (outcome.reason === 'key-clash') this.hasReportedClash = true;
    this.notRun(outcome);
  }

  /** Never an outage, so never a reason to run unguarded. The next tick or command tries again. */
  protected onBug(error: unknown, tick?: number): void {
    const { key } = this.job.policy;
    const detail = messageOf(error);
    if (detail !== this.loggedError) this.services.events.cannotRun(key, error);
    this.loggedError = detail;
    if (tick === undefined) return;
    this.state.tickHandled(tick);
    this.notRun({ status: 'skipped', key, scheduledAt: new Date(tick), reason: 'error', detail });
  }

  private onStoreFailure(
    failure: LockStoreUnavailableError,
    tick: number | undefined,
    { mayClaim }: { mayClaim: boolean },
  ): JobRun | void {
    const { state } = this;
    if (tick === undefined || tick === state.deferredTick) return;
    const action = decideOffline(failure, this.onStoreDown, state);
    if (action === 'run' && !mayClaim) {
      this.wait = { wakeAt: Infinity, needsRoomSince: tick };
      return;
    }
    if (action === 'defer') state.tickDeferred(tick);
    else state.tickHandledOffline(tick, { skipped: action === 'skip' });

    if (action === 'run') return this.attempt(this.unguarded({ tick, attempt: 1 }));
    const skipped = { status: 'skipped', key: this.job.policy.key, scheduledAt: new Date(tick) } as const;
    if (action === 'overlap') {
      return this.notRun({ ...skipped, reason: 'overlap', holder: this.services.settings.instanceId });
    }
    // An outage has its own line in the log.
    const detail = kindOf(failure) === 'unreachable' ? undefined : failure.detail;
    this.notRun({
      ...skipped,
      status: action === 'defer' ? 'deferred' : 'skipped',
      reason: 'store-down',
      detail,
    });
  }

  private unguarded(attempt: Attempt): RunStart {
    const { clock, instanceId } = this.services.settings;
    const token = Math.floor(this.now()) * 1000;
    const claim = { ...attempt, owner: newOwner(instanceId), token, ttl: this.job.policy.ttl };
    return {
      claim,
      askedAt: clock.monotonic(),
      guarded: false,
      data: dataOf(this.job.policy, this.repository),
    };
  }

  protected notRun(outcome: NotRun): void {
    this.services.events.notRun(outcome);
    this.services.interceptors.aroundAttempt(this.job, Number(outcome.scheduledAt), async () => outcome);
  }

  private attempt(start: RunStart): JobRun {
    const run = this.beginRun(start);
    this.services.interceptors.aroundAttempt(this.job, start.claim.tick, async () => {
      void this.services.runner.perform(this, run, this.job.body);
      return (await run.result).outcome;
    });
    return run;
  }

  private beginRun(start: RunStart): JobRun {
    this.currentRun = this.services.runner.begin(this, start);
    return this.currentRun;
  }
}
