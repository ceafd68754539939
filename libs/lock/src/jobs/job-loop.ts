import { Alarm } from '../alarms.js';
import type { Settings } from '../config/settings.js';
import { LockStoreUnavailableError, LockTimeoutError } from '../errors.js';
import { instanceOf, newOwner } from '../locks/owner.js';
import { detached } from '../locks/scope.js';
import type { CronRun } from './cron-run.js';
import type { Local, Report } from './decide.js';
import { Execution, type Start } from './execution.js';
import { CLOCK_STEP, explainSkip } from './explain-skip.js';
import type { JobAlarms } from './job-alarms.js';
import type { Work } from './job-record.js';
import type { JobRunner } from './job-runner.js';
import type { Job } from './job.js';
import type { Ledger } from './ledger.js';
import { reconcile } from './reconcile.js';
import type { NotRun, RunOutcome } from './run-outcome.js';
import type { Schedule } from './schedule.js';

export interface LoopServices {
  settings: Settings;
  runner: JobRunner;
  alarms: JobAlarms;
  /** Loops to wake when the store is ready again. */
  stalled: Set<JobLoop>;
  /** Tells the other instances to look at this job. */
  notify(key: string): void;
}

/** What one exchange with the store came to: a claim, an outage, or nothing to run. */
type Settled = Start | LockStoreUnavailableError | undefined;

/** The one loop for one job on this instance: when to look at the record, and what to run or report afterwards. */
export class JobLoop {
  /** Started and not stopped, although the app may still be booting. */
  wanted = false;
  private readonly local: Local;
  /** Passes run one after another; this is the last in line. */
  private passes: Promise<void> = Promise.resolve();
  private waitingPass?: Promise<void>;
  private readonly alarm = new Alarm<JobLoop>(this);
  private deferredTick = 0;
  private wakeAt = Infinity;
  private lastToken = 0;

  constructor(
    readonly job: Job,
    readonly ledger: Ledger,
    private readonly services: LoopServices,
  ) {
    const { appName, instanceId } = services.settings;
    this.local = {
      source: `${appName}/${job.name}`,
      schedule: job.schedule,
      owner: newOwner(instanceId),
      after: 0,
      arrivedAt: Infinity,
      active: false,
      announced: false,
      deferred: false,
      unguarded: false,
      called: false,
      reports: [],
    };
  }

  start(): Promise<void> {
    if (!this.local.active) {
      Object.assign(this.local, { active: true, announced: false, after: Math.floor(this.now()) });
    }
    return this.wake();
  }

  stop(): void {
    this.wanted = this.local.active = false;
    this.services.alarms.clear(this.alarm);
    this.services.alarms.dropSpare();
  }

  reschedule(schedule: Schedule): void {
    Object.assign(this.local, { schedule, announced: false, after: Math.floor(this.now()) });
    if (this.local.active) void this.wake();
  }

  get lastClaim(): number {
    const claim = this.ledger.record?.claim;
    return !claim ? 0 : claim.token === this.lastToken ? claim.token : -claim.token;
  }

  nextTick(): number {
    const { active, schedule, after } = this.local;
    return active ? schedule.next(Math.max(after, this.deferredTick)) : Infinity;
  }

  /** The first reading of the store's clock replaces the instance's own, by which `start` noted its time. */
  clockStepped(step: number, first: boolean): void {
    this.deferredTick = 0;
    if (first) this.local.after = Math.floor(this.local.after + step);
    else if (step < -CLOCK_STEP) this.local.after = Math.min(this.local.after, Math.floor(this.now()));
    if (this.local.active) void this.wake();
  }

  /** Resolves once a pass that began after this call has ended. Never rejects. */
  wake(): Promise<void> {
    return (this.waitingPass ??= detached(() => this.enqueue(() => this.pass())));
  }

  /** A call by hand: it uses up no tick, and throws if the job is busy. */
  async call(body: (run: CronRun) => unknown): Promise<unknown> {
    await this.ledger.link.start();
    let settled: Settled;
    let result: Promise<unknown> | undefined;
    await this.enqueue(async () => {
      this.local.called = true;
      settled = await this.settle();
      this.local.called = false;
      if (settled instanceof Error && settled.isOutage && this.onStoreDown === 'run') {
        settled = this.local.running
          ? undefined
          : this.unguarded({ tick: Math.floor(this.now()), attempt: 1, manual: 'call' });
      }
      if (settled && !(settled instanceof Error)) result = this.execute(settled, body).result;
      this.sleep();
    });
    if (result) return result;
    if (settled instanceof Error) throw settled;
    const holder = this.ledger.record?.claim?.owner;
    throw new LockTimeoutError(this.job.policy.key, holder && instanceOf(holder), 'is already running');
  }

  report(owner: string, news: Report): Promise<void> {
    const { local } = this;
    if (local.running === owner) {
      local.running = undefined;
      local.unguarded = false;
    }
    // Only runs without the store can pile up here, and history would not keep more of them.
    if (local.reports.length <= this.services.settings.historyLimit || news.claim) local.reports.push(news);
    return this.wake();
  }

  private get onStoreDown() {
    return this.job.policy.onStoreDown ?? this.services.settings.jobsOnStoreDown;
  }

  private now(): number {
    return this.ledger.link.time.now();
  }

  private enqueue(pass: () => Promise<void>): Promise<void> {
    const { work } = this.services.runner;
    work.begin();
    return (this.passes = this.passes.then(pass).then(() => work.end()));
  }

  private async pass(): Promise<void> {
    const { job, local, services } = this;
    this.waitingPass = undefined;
    if (local.active && job.cancelled?.()) this.stop();
    const first = local.active ? local.schedule.next(local.after) : Infinity;
    const now = this.now();
    const tick = first <= now ? local.schedule.latest(first, now) : undefined;

    if (tick !== undefined && tick !== this.deferredTick) {
      // The next pass waits for the store's answer, but not for the body.
      await new Promise<void>((answered) => {
        void services.runner.attempt(job, tick, async () => {
          const outcome = this.conclude(await this.settle(), tick);
          answered();
          return outcome;
        });
      });
    } else {
      const settled = await this.settle();
      if (!(settled instanceof Error) && (settled || tick !== undefined)) {
        const outcome = this.conclude(settled, tick);
        void services.runner.attempt(job, settled?.claim.tick ?? tick!, () => outcome);
      }
    }
    this.sleep();
  }

  private sleep(): void {
    if (this.local.active) this.services.alarms.set(this.alarm, Math.min(this.wakeAt, this.nextTick()));
  }

  private async settle(): Promise<Settled> {
    const { job, ledger, local, services } = this;
    this.wakeAt = Infinity;
    services.stalled.delete(this);
    try {
      const result = await ledger.exclusively(() => reconcile(ledger, job.policy, local, services));
      local.announced = true;
      if ('claim' in result) return result;
      this.wakeAt = result.wakeAt;
      return undefined;
    } catch (error) {
      local.arrivedAt = Infinity;
      services.stalled.add(this);
      return LockStoreUnavailableError.from(error);
    }
  }

  private async conclude(settled: Settled, tick: number | undefined): Promise<RunOutcome> {
    const { job, local, ledger } = this;
    if (settled instanceof Error) return this.withoutStore(tick!, settled);

    local.deferred = false;
    if (tick !== undefined && (!settled || ledger.record!.tick >= tick)) {
      local.after = Math.max(local.after, tick);
    }
    if (!settled) {
      return this.notRun(explainSkip(job.policy.key, tick!, ledger.record, this.now(), local.source));
    }
    if (!settled.claim.manual) local.after = Math.max(local.after, settled.claim.tick);
    this.deferredTick = 0;
    return this.execute(settled).outcome;
  }

  private withoutStore(tick: number, error: LockStoreUnavailableError): RunOutcome | Promise<RunOutcome> {
    const { local } = this;
    const skip = { key: this.job.policy.key, scheduledAt: new Date(tick), reason: 'store-down' } as const;
    if (this.onStoreDown === 'wait' || !error.isOutage || !local.active) {
      local.deferred = true;
      this.deferredTick = tick;
      return this.notRun({ ...skip, status: 'deferred' });
    }
    local.after = tick;
    local.offline = { tick: local.offline?.tick ?? tick, until: tick, skipped: this.onStoreDown === 'skip' };
    if (this.onStoreDown === 'skip') return this.notRun({ ...skip, status: 'skipped' });
    if (!this.local.running) return this.execute(this.unguarded({ tick, attempt: 1 })).outcome;
    return this.notRun({
      ...skip,
      status: 'skipped',
      reason: 'overlap',
      holder: this.services.settings.instanceId,
    });
  }

  private notRun(outcome: NotRun): NotRun {
    this.services.runner.events.next(outcome);
    return outcome;
  }

  private unguarded(work: Work): Start {
    const { clock, instanceId } = this.services.settings;
    return {
      claim: {
        ...work,
        owner: newOwner(instanceId),
        token: Math.floor(this.now()) * 1000,
        ttl: this.job.policy.ttl,
      },
      askedAt: clock.monotonic(),
      guarded: false,
    };
  }

  private execute(start: Start, body = this.job.body) {
    const { local, services } = this;
    const { claim, guarded } = start;
    local.running = claim.owner;
    local.unguarded ||= !guarded;
    this.lastToken = claim.token;
    // Nobody else expects this run, and someone has to notice if it dies.
    if (guarded && claim.manual) services.notify(this.job.policy.key);
    const execution = new Execution(this, services.runner, start);
    return { outcome: execution.outcome, result: execution.perform(body) };
  }
}
