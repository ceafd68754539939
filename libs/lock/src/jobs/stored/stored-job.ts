import { instanceOf } from '../../locks/lease/owner.js';
import { CLOCK_STEP } from '../../stores/client/store-clock.js';
import { ignore } from '../../util/clock.js';
import { TimedEntry } from '../../util/time-buckets.js';
import type { TimerQueue } from '../../util/timer-queue.js';
import type { RestingState } from '../policy/instance-state.js';
import { givenSchedule } from '../record/job-control.js';
import { startOf } from '../record/job-record.js';
import type { JobRepository } from '../record/job-repository.js';
import { scheduleOf, type ScheduleSpec } from '../schedule/schedule.js';
import { jitterOf, Timetable } from '../schedule/timetable.js';
import type { LoopServices } from '../scheduler/job-loop.js';
import { tryRemoval } from './apply-stored.js';
import type { RunningHandler } from './running-handler.js';
import type { Checkable } from './spot-checks.js';
import { type LoopKeeper, StoredLoop } from './stored-loop.js';
import { askingTime, patienceFor, SPOT_CHECK_RANK, spotCheckAfter } from './tick-timing.js';

/** What all the stored schedules of an instance share. */
export interface StoredContext {
  readonly services: LoopServices;
  /** Empty until the app has booted, and from its shutdown on. */
  readonly running: ReadonlyMap<string, RunningHandler>;
  timersFor(repository: JobRepository): TimerQueue<StoredJob>;
  /** A pass has found that the job was unscheduled, or given to another handler. */
  definitionChanged(job: StoredJob): void;
}

/**
 * One stored schedule on this instance. To save memory it has a loop only while there is something to do: between
 * ticks it is a timer, the text of its records, and a `RestingState`. A tick takes it through these states:
 *
 * - Asleep, with its timer set for `tick`.
 * - Waiting for room, with a `place` at the turnstile and its timer set for `patience`. If that fires first, a pass
 *   writes the tick to the record, and it keeps its place.
 * - Awake, with a `loop`, from its turn until its run has been reported.
 */
export class StoredJob implements LoopKeeper, Checkable, RestingState {
  /** Unset if this instance does not run it. */
  handler?: RunningHandler;
  /** All from `SPOT_CHECK_RANK` on do the same, and count as that. */
  rank = 0;
  /** What its timer is for: the next tick, a tick that has waited long enough for room, or anything else. */
  timerFor: 'tick' | 'patience' | 'look' = 'look';
  handledUpTo = 0;
  inTouchSince = Infinity;
  standsBy = false;
  private loop?: StoredLoop;
  /** The schedule that it follows. */
  private spec?: ScheduleSpec;
  /** When the next tick starts, and the time from that to the start after it. */
  private nextStart = Infinity;
  private interval = Infinity;
  private readonly timer = new TimedEntry<StoredJob>(this);
  /** Its place among those that wait for room. */
  private place?: TimedEntry<StoredJob>;

  constructor(
    readonly repository: JobRepository,
    private readonly context: StoredContext,
  ) {}

  get key(): string {
    return this.repository.job;
  }

  /** Goes by the definition as it was last read. */
  followDefinition(): void {
    const { control, time } = this.repository;
    const { stored } = control.value;
    const handler = stored && this.context.running.get(stored.handler);
    if (handler === this.handler) return;
    this.stop();
    if (!handler) return;
    // First, because it throws if this instance cannot read the schedule.
    this.spec = scheduleOf(givenSchedule(control.value)!).spec;
    this.handler = handler;
    this.rank = this.rankNow();
    const upFor = this.context.services.settings.clock.monotonic() - handler.upSince;
    // The version is the time of the last change. Going by it saves searching a long uptime for ticks.
    const changedAt = Math.min(stored.version, time.now());
    this.handledUpTo = Math.floor(Math.max(time.now() - upFor, changedAt));
  }

  /** A run in progress goes on, and its loop reports it. */
  stop(): void {
    this.leaveQueue();
    this.dropLoop();
    this.timers.clear(this.timer);
    this.handler = undefined;
  }

  /** Makes a pass that starts no run. Never rejects. */
  look(): Promise<void> {
    return this.handler ? this.ensureLoop().wake() : this.lookAsBystander();
  }

  takeTurn(): Promise<void> {
    this.place = undefined;
    return this.ensureLoop().takeTurn();
  }

  /** For its timer. Whatever it does not do itself, it leaves to the caller. */
  onDue(now: number): 'look' | 'spot-check' | 'queued' {
    // A tick that finds its own job running needs no room to be skipped or queued.
    if (this.timerFor !== 'tick' || this.loop?.state.currentRun) return 'look';
    if (this.rank === SPOT_CHECK_RANK) {
      if (this.loop) return 'look';
      if (!this.handler!.room.hasWaiting) return 'spot-check';
      // The others are probably as far behind as this instance, and checking on them would only add to that.
      this.setTimer('tick', spotCheckAfter(now));
      return 'queued';
    }
    this.setTimer('patience', Math.ceil(now + patienceFor(this.interval)));
    this.queueForRoom(askingTime(this.nextStart, this.interval, this.rank));
    return 'queued';
  }

  async sample(): Promise<string | undefined> {
    const { nextStart, repository } = this;
    await this.look();
    const { claim, due } = repository.record ?? {};
    repository.compact();
    const isClaimed = claim && startOf(claim) >= nextStart;
    return isClaimed ? instanceOf(claim.owner) : due?.find(({ at }) => at >= nextStart)?.by;
  }

  passOver(): void {
    // It has been woken or stopped since its timer fired.
    if (!this.handler || this.loop || this.timer.bucket) return;
    // The tick stays owed, in case this instance has to take over.
    this.handledUpTo = this.nextStart - 1;
    const timetable = new Timetable(
      scheduleOf(this.spec!),
      jitterOf(this.key, this.handler.job.policy.jitter),
    );
    this.noteNextTick(
      timetable,
      timetable.schedule.next(Math.max(this.nextStart, this.now() - this.interval)),
    );
    this.setTickTimer();
  }

  /** The instances that run its handler have changed. True if it has moved up, and so must look at the record. */
  rerank(): boolean {
    const before = this.rank;
    this.rank = this.rankNow();
    if (this.rank > before && this.timerFor === 'tick' && this.timer.bucket) this.setTickTimer();
    return this.rank < before;
  }

  clockStepped(reading: { step: number; first: boolean }): void {
    this.loop?.clockStepped(reading);
    if (reading.step < -CLOCK_STEP) this.handledUpTo = Math.min(this.handledUpTo, Math.floor(this.now()));
  }

  /** Stops, and writes a tick that waits for room into the record, so that the next instance finds it. */
  handOver(): (() => Promise<void>) | undefined {
    const { handler } = this;
    const hasUnwrittenTick = handler && this.rank < SPOT_CHECK_RANK && this.nextStart <= this.now();
    this.stop();
    if (!hasUnwrittenTick) return undefined;
    return async () => {
      const loop = this.newLoop(handler);
      await loop.wake();
      loop.state.stop();
    };
  }

  /** Gives it a loop until its next pass has ended. It must have a handler. */
  ensureLoop(): StoredLoop {
    return (this.loop ??= this.newLoop(this.handler!));
  }

  passEnded(loop: StoredLoop): void {
    const { state, wait } = loop;
    if (loop !== this.loop) {
      // A run has outlasted its schedule.
      if (!this.handler && !state.currentRun) void this.lookAsBystander();
      return;
    }
    if (!state.started) {
      this.stop();
      return this.context.definitionChanged(this);
    }

    this.noteNextTick(state.timetable, state.nextTick());
    // A tick that is still due after a pass, for want of room, must not cause a busy loop.
    const notBefore =
      wait.needsRoomSince === undefined ? 0 : Math.ceil(this.now() + patienceFor(this.interval));
    if (wait.wakeAt < this.nextStart) this.setTimer('look', wait.wakeAt);
    else this.setTickTimer({ notBefore });
    if (loop.isAtRest) this.dropLoop();
    if (wait.needsRoomSince === undefined) this.leaveQueue();
    else this.queueForRoom(wait.needsRoomSince);
  }

  private get timers(): TimerQueue<StoredJob> {
    return this.context.timersFor(this.repository);
  }

  private now(): number {
    return this.repository.time.now();
  }

  private rankNow(): number {
    return Math.min(this.handler!.ranking.rankOf(this.key), SPOT_CHECK_RANK);
  }

  private newLoop(handler: RunningHandler): StoredLoop {
    const loop = new StoredLoop(
      handler.jobFor(this.key, scheduleOf(this.spec!)),
      this.repository,
      this.context.services,
      this,
    );
    loop.state.resume(this);
    return loop;
  }

  private dropLoop(): void {
    const state = this.loop?.state;
    if (!state) return;
    this.loop = undefined;
    this.handledUpTo = state.handledUpTo;
    this.inTouchSince = state.inTouchSince;
    this.standsBy = state.standsBy;
    this.spec = state.schedule.spec;
    state.stop();
    this.repository.compact();
  }

  private noteNextTick(timetable: Timetable, tick: number): void {
    this.nextStart = timetable.startOf(tick);
    this.interval =
      tick < Infinity ? timetable.startOf(timetable.schedule.next(tick)) - this.nextStart : Infinity;
  }

  private setTickTimer({ notBefore = 0 } = {}): void {
    const rank = this.loop?.state.currentRun ? 0 : this.rank;
    this.setTimer('tick', Math.max(notBefore, askingTime(this.nextStart, this.interval, rank)));
  }

  private setTimer(purpose: StoredJob['timerFor'], at: number): void {
    this.timerFor = purpose;
    this.timers.set(this.timer, at);
  }

  private queueForRoom(since: number): void {
    if (this.place) return;
    this.place = new TimedEntry<StoredJob>(this);
    this.handler!.room.join(this.place, since);
  }

  private leaveQueue(): void {
    if (this.place) this.handler!.room.leave(this.place);
    this.place = undefined;
  }

  /** It does not run the job here. It deletes what a removal has left, or reads the record so that it can restore a pause. */
  private async lookAsBystander(): Promise<void> {
    const { repository, context } = this;
    if (repository.control.value.unscheduled) {
      const retryIn = await context.services.work.track(tryRemoval(repository));
      const mustTryAgain = retryIn !== undefined && !this.handler && context.running.size > 0;
      if (mustTryAgain) this.setTimer('look', Math.ceil(this.now() + retryIn));
    } else if (repository.control.value.stored) {
      await repository.serialized(() => repository.read()).catch(ignore);
    }
    repository.compact();
  }
}
