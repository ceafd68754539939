import { LockConfigError } from '../../errors.js';
import type { StoreClient } from '../../stores/client/store-client.js';
import { CLOCK_STEP, type StoreClock } from '../../stores/client/store-clock.js';
import { detached } from '../../util/async-context.js';
import { ignore } from '../../util/clock.js';
import { coalesce } from '../../util/coalesce.js';
import { mapLimited } from '../../util/map-limited.js';
import { quote } from '../../util/text.js';
import type { HandlerJob } from '../job.js';
import { FLEET_CHANGED, RESTORED_LATE } from '../record/change-feed.js';
import type { JobRepositories } from '../record/job-repositories.js';
import type { JobRepository } from '../record/job-repository.js';
import { StoreTimers } from '../scheduler/dispatch.js';
import type { LoopServices } from '../scheduler/job-loop.js';
import { Catalog } from './catalog.js';
import { instancesWith, Ranking } from './ranking.js';
import { RunningHandler } from './running-handler.js';
import { spotCheck } from './spot-checks.js';
import type { StoredContext, StoredJob } from './stored-job.js';

/** An instance that joins others helps with the ticks of this long before, which may be waiting in their memory. */
const LOOK_BACK = 30_000;

/** This instance's handlers, and what wakes their stored schedules. */
export class StoredScheduler implements StoredContext {
  readonly catalog: Catalog;
  readonly running = new Map<string, RunningHandler>();
  private readonly declared = new Map<string, HandlerJob>();
  private readonly timers = new Map<StoreClock, StoreTimers<StoredJob>>();
  /** Never rejects. */
  private readonly rerank = coalesce(() => this.readRankings().catch(ignore));
  /** When it last read who is alive, and when it last had work. On the monotonic clock. */
  private rankedAt = -Infinity;
  private activeAt = -Infinity;

  constructor(
    store: StoreClient,
    repositories: JobRepositories,
    readonly services: LoopServices,
  ) {
    this.catalog = new Catalog(store, repositories, this);
    services.events.handlerOf = (key) => this.catalog.jobs.get(key)?.repository.control.value.stored?.handler;
    store.addDemand({
      isBusy: () => this.catalog.isBehind,
      nextWorkIn: () => Math.min(...[...this.timers.values()].map((timers) => timers.firstAt - timers.now())),
    });
    store.on('ready', () => this.onReady());
    store.on('reset', (affects, restoration) => this.catalog.restore(affects, restoration));
    store.on('clockRead', (time, reading) => this.onClockRead(time, reading));
  }

  /** Whether it runs any, or will once the app has booted. */
  get hasHandlers(): boolean {
    return this.declared.size > 0 && this.services.settings.runJobs;
  }

  addHandler(job: HandlerJob): void {
    const { handlerName } = job.policy;
    const other = this.declared.get(handlerName);
    if (other) {
      throw new LockConfigError(
        `Handler name ${quote(handlerName)} is used twice: by ${other.name} and by ${job.name}`,
      );
    }
    this.declared.set(handlerName, job);
  }

  /** Resolves when it has read every schedule, or found that it cannot yet. */
  async start(): Promise<void> {
    if (!this.hasHandlers) return;
    const { settings, fleet } = this.services;
    const startedAt = settings.clock.monotonic();
    for (const [name, job] of this.declared) {
      this.running.set(name, new RunningHandler(job, settings.instanceId, startedAt));
    }
    await this.rerank();
    for (const handler of this.running.values()) {
      if (handler.ranking.instances.length > 1) handler.upSince -= LOOK_BACK;
    }
    this.catalog.markUnread('all');
    await this.catalog.refresh();
    // Only now, because the others leave this instance's share to it.
    const handlers = [...this.running].map(([name, { job }]) => ({ name, jitter: job.policy.jitter }));
    if (handlers.length > 0) await fleet.presence.declareHandlers(handlers);
  }

  stop(): void {
    if (this.running.size === 0) return;
    this.running.clear();
    const { fleet, work } = this.services;
    const handovers = [...this.catalog.jobs.values()].flatMap((job) => job.handOver() ?? []);
    void work.track(mapLimited(handovers, (writeWaitingTick) => writeWaitingTick()));
    void fleet.presence.declareHandlers(undefined);
  }

  /** The change feed has named these jobs. Never rejects. */
  async changed(keys: string[] | 'all'): Promise<void> {
    if (keys.length === 0) return;
    if (this.running.size > 0 && (keys === 'all' || keys.includes(FLEET_CHANGED))) {
      this.noteActivity();
      void this.rerank();
    }
    this.catalog.markUnread(
      keys === 'all' || keys.includes(RESTORED_LATE) ? 'all' : keys.filter((key) => key !== FLEET_CHANGED),
    );
    await this.catalog.refresh();
  }

  timersFor({ time }: JobRepository): StoreTimers<StoredJob> {
    let timers = this.timers.get(time);
    if (!timers) {
      const onDue = (due: StoredJob[], now: number) => detached(() => this.onDue(due, now));
      timers = new StoreTimers(this.services.settings.clock, () => time.now(), onDue);
      this.timers.set(time, timers);
    }
    return timers;
  }

  definitionChanged(job: StoredJob): void {
    void this.catalog.follow(job);
  }

  private onDue(due: StoredJob[], now: number): void {
    this.noteActivity();
    const toLookAt: StoredJob[] = [];
    const toCheck: StoredJob[] = [];
    for (const job of due) {
      const next = job.onDue(now);
      if (next !== 'queued') (next === 'look' ? toLookAt : toCheck).push(job);
    }
    void mapLimited(toLookAt, (job) => job.look());
    for (const handler of toCheck.length > 0 ? this.running.values() : []) {
      void spotCheck(
        toCheck.filter((job) => job.handler === handler),
        handler.ranking,
      );
    }
  }

  private noteActivity(): void {
    this.activeAt = this.services.settings.clock.monotonic();
  }

  private onReady(): void {
    this.catalog.sweep();
    if (this.catalog.isBehind) void this.catalog.refresh();
    if (this.mustRerank) void this.rerank();
  }

  /** An instance that dies tells nobody. So after any work, this one looks again until a dead one's presence has run out. */
  private get mustRerank(): boolean {
    const { ttl } = this.services.fleet.presence;
    const now = this.services.settings.clock.monotonic();
    return this.running.size > 0 && this.rankedAt < this.activeAt + 2 * ttl && now >= this.rankedAt + ttl / 2;
  }

  private async readRankings(): Promise<void> {
    const { settings, fleet } = this.services;
    // If the read fails, the next heartbeat tries again.
    this.rankedAt = -Infinity;
    const members = await fleet.members();
    this.rankedAt = settings.clock.monotonic();
    const changed = new Set<RunningHandler | undefined>();
    for (const handler of this.running.values()) {
      const ranking = new Ranking(
        settings.instanceId,
        instancesWith(handler.name, members, settings.environment),
      );
      if (String(ranking.instances) !== String(handler.ranking.instances)) changed.add(handler);
      handler.ranking = ranking;
    }
    if (changed.size === 0) return;
    const movedUp: StoredJob[] = [];
    for (const job of this.catalog.jobs.values()) {
      const hasMovedUp = changed.has(job.handler) && job.rerank();
      if (hasMovedUp) movedUp.push(job);
    }
    await mapLimited(movedUp, (job) => job.look());
  }

  /** A step also counts as a reset, after which every schedule is looked at. */
  private onClockRead(time: StoreClock, reading: { step: number; first: boolean }): void {
    this.timers.get(time)?.clockMoved(reading.step);
    if (Math.abs(reading.step) <= CLOCK_STEP) return;
    for (const job of this.catalog.jobs.values()) if (job.repository.time === time) job.clockStepped(reading);
  }
}
