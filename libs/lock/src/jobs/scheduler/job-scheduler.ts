import { Inject, Injectable, Logger } from '@nestjs/common';
import { LOCK_SETTINGS, type Settings } from '../../config/settings.js';
import { LockConfigError } from '../../errors.js';
import { LeaseManager } from '../../locks/lease/lease-manager.js';
import type { Restoration } from '../../stores/client/restoration.js';
import { type Affects, StoreClient } from '../../stores/client/store-client.js';
import { CLOCK_STEP, type StoreClock } from '../../stores/client/store-clock.js';
import { CHANGE_FEED_KEY } from '../../stores/lock-store.js';
import { ignore } from '../../util/clock.js';
import { InFlight } from '../../util/in-flight.js';
import { quote } from '../../util/text.js';
import { Fleet } from '../fleet/fleet.js';
import type { HandlerJob, Job } from '../job.js';
import type { JobPolicy } from '../policy/job-options.js';
import { FLEET_CHANGED } from '../record/change-feed.js';
import { JobRepositories } from '../record/job-repositories.js';
import { JobEvents } from '../run/job-events.js';
import { RunInterceptors } from '../run/run-interceptors.js';
import { StoredScheduler } from '../stored/stored-scheduler.js';
import { awaitReports } from './await-reports.js';
import { DeclaredLoop } from './declared-loop.js';
import { Dispatcher } from './dispatch.js';
import type { JobLoop, LoopServices } from './job-loop.js';
import { Runner } from './runner.js';

const MAX_JOBS = 50_000;

/** This instance's jobs, and what wakes them besides their ticks. */
@Injectable()
export class JobScheduler {
  readonly runner: Runner<JobLoop>;
  readonly stored: StoredScheduler;
  private readonly logger = new Logger('ExclusiveCron');
  private readonly loops = new Map<string, DeclaredLoop>();
  /** Started and not stopped, although the app may still be booting. */
  private readonly started = new Set<DeclaredLoop>();
  /** Jobs run only between the app's bootstrap and its shutdown. */
  private phase: 'booting' | 'running' | 'closing' = 'booting';
  private readonly services: LoopServices;
  private readonly dispatchers = new Map<StoreClock, Dispatcher>();
  private reported?: Promise<void>;
  private readonly ttlsWarnedOf = new Set<number>();

  constructor(
    @Inject(StoreClient) store: StoreClient,
    @Inject(JobRepositories) private readonly repositories: JobRepositories,
    @Inject(Fleet) fleet: Fleet,
    @Inject(LeaseManager) leases: LeaseManager,
    @Inject(JobEvents) events: JobEvents,
    @Inject(RunInterceptors) interceptors: RunInterceptors,
    @Inject(LOCK_SETTINGS) settings: Settings,
  ) {
    const { changes } = repositories;
    const forRuns = { settings, leases, events, interceptors, changes, work: new InFlight() };
    this.runner = new Runner(forRuns);
    this.services = { ...forRuns, fleet, runner: this.runner, stalled: new Set() };
    this.stored = new StoredScheduler(store, repositories, this.services);
    store.addDemand({
      isBusy: () => this.services.stalled.size > 0 || changes.isBehind,
      nextWorkIn: () =>
        Math.min(...[...this.dispatchers.values()].map((timers) => timers.firstAt - timers.now())),
    });
    store.on('ready', (affects, feedVersion) => this.onReady(affects, feedVersion));
    store.on('reset', (affects, restoration) => this.onReset(affects, restoration));
    store.on('clockRead', (time, reading) => this.onClockRead(time, reading));
  }

  find(key: string): DeclaredLoop | undefined {
    return this.loops.get(key);
  }

  add(job: Job): DeclaredLoop {
    const { key } = job.policy;
    const other = this.loops.get(key);
    if (other) {
      throw new LockConfigError(
        `Job key ${quote(key)} is used twice: by ${other.job.name} and by ${job.name}`,
      );
    }
    if (this.loops.size >= MAX_JOBS) throw new LockConfigError(`This instance already has ${MAX_JOBS} jobs`);
    this.warnOfTtl(job.policy);
    const loop = this.newLoop(job);
    this.loops.set(key, loop);
    return loop;
  }

  addHandler(job: HandlerJob): void {
    this.warnOfTtl(job.policy);
    this.stored.addHandler(job);
  }

  /** A loop that is not among this instance's jobs. It cannot be started, but it can claim. */
  newLoop(job: Job): DeclaredLoop {
    const repository = this.repositories.open(job.policy.key);
    return new DeclaredLoop(job, repository, this.dispatcherFor(repository.time), this.services);
  }

  remove(loop: DeclaredLoop): void {
    this.stop(loop);
    this.loops.delete(loop.job.policy.key);
  }

  /** Resolves when the store has been told, or at once while the app is booting. */
  async start(loop: DeclaredLoop): Promise<void> {
    const { settings, fleet } = this.services;
    if (!settings.runJobs || this.phase === 'closing' || this.find(loop.job.policy.key) !== loop) return;
    loop.job.disabled = false;
    this.started.add(loop);
    if (this.phase === 'running') await Promise.all([loop.start(), fleet.presence.tryFlush()]);
  }

  /** Tells the fleet that this instance has the job, and leaves it stopped on purpose. */
  disable(loop: DeclaredLoop): void {
    if (this.services.settings.runJobs) loop.job.disabled = true;
    this.stop(loop);
  }

  stop(loop: DeclaredLoop): void {
    this.started.delete(loop);
    loop.stop();
  }

  isStarted(loop: DeclaredLoop): boolean {
    return this.started.has(loop);
  }

  async bootstrap(): Promise<void> {
    const { changes, settings, fleet, work } = this.services;
    if (this.loops.size > 0 || this.stored.hasHandlers) await changes.poll();
    if (this.phase === 'closing') return;
    this.phase = 'running';
    const bootTime = settings.clock.monotonic();
    const started = [...this.started].map((loop) => loop.start(bootTime));
    await Promise.all([...started, fleet.presence.join(), this.stored.start()]);
    if (fleet.presence.isPresent) void work.track(fleet.sweep()).catch(ignore);
  }

  /** Starts nothing new, tells the runs, and resolves when what runs has ended and been reported. */
  drain(): Promise<void> {
    this.phase = 'closing';
    for (const loop of this.started) this.stop(loop);
    this.stored.stop();
    this.runner.stopAll();
    this.reported ??= awaitReports(this.services, this.services.settings.clock.monotonic());
    return this.reported.then(() => this.services.work.idle());
  }

  /** A job was changed by hand: tell this instance now, and the others through the change feed. */
  async changed(key: string): Promise<void> {
    const woken = this.loopsOf([key]).map((loop) => loop.fleetChanged());
    await Promise.all([...woken, this.stored.changed([key]), this.services.changes.publish(key)]);
  }

  private warnOfTtl({ ttl, ttlWarning }: Pick<JobPolicy, 'ttl' | 'ttlWarning'>): void {
    if (!ttlWarning || this.ttlsWarnedOf.has(ttl)) return;
    this.ttlsWarnedOf.add(ttl);
    this.logger.warn(ttlWarning);
  }

  private dispatcherFor(time: StoreClock): Dispatcher {
    const dispatcher = this.dispatchers.get(time) ?? new Dispatcher(time, this.services.settings.clock);
    this.dispatchers.set(time, dispatcher);
    return dispatcher;
  }

  private onReady(affects: Affects, feedVersion: string | undefined): void {
    for (const loop of this.services.stalled) if (affects(loop.repository.key)) void loop.wake();
    const hasStored = this.stored.hasHandlers || this.stored.catalog.jobs.size > 0;
    const isWatching = this.phase === 'running' && (this.loops.size > 0 || hasStored);
    const hasJobs = isWatching || this.runner.underWay.length > 0;
    if (affects(CHANGE_FEED_KEY) && (hasJobs || this.services.changes.isBehind)) {
      void this.wakeChanged(feedVersion);
    }
  }

  private async wakeChanged(feedVersion: string | undefined): Promise<void> {
    const changed = await this.services.changes.poll(feedVersion);
    for (const loop of this.loopsOf(changed)) void loop.fleetChanged();
    void this.stored.changed(changed);
    if (changed === 'all' || !changed.includes(FLEET_CHANGED)) return;
    // Only a job that follows another's schedule can be affected by an instance that has left.
    for (const loop of this.started) {
      if (!loop.state.schedule.is(loop.state.declared.spec)) void loop.fleetChanged();
    }
  }

  /** Also those that have a run under way although they are not among this instance's jobs, or no longer. */
  private loopsOf(keys: string[] | 'all'): JobLoop[] {
    if (keys.length === 0) return [];
    const running = this.runner.underWay.map(({ loop }) => loop);
    if (keys === 'all') return [...new Set([...this.loops.values(), ...running])];
    const own = keys.flatMap((key) => this.find(key) ?? []);
    return [...new Set([...own, ...running.filter(({ job }) => keys.includes(job.policy.key))])];
  }

  private onReset(affects: Affects, restoration: Restoration): void {
    void restoration.add(this.loopsOf('all'), ({ repository }) => repository.restoreIn(affects));
  }

  private onClockRead(time: StoreClock, reading: { step: number; first: boolean }): void {
    this.dispatchers.get(time)?.clockMoved(reading.step);
    if (!reading.first && Math.abs(reading.step) <= CLOCK_STEP) return;
    for (const loop of this.loops.values()) if (loop.repository.time === time) loop.clockStepped(reading);
  }
}
