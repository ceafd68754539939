import { CLOCK_STEP } from '../../stores/client/store-clock.js';
import type { Claim, PendingRun, Progress, RunEntry } from '../record/job-record.js';
import type { Schedule } from '../schedule/schedule.js';
import { type Jitter, Timetable } from '../schedule/timetable.js';

/** What the record must be told about a run on this instance that has ended, or been given up on. */
export interface RunReport {
  /** Unset for a run that went ahead while the store was down. */
  claim?: Claim;
  /** Unset when it was reported before, and now only frees the job. */
  entry?: RunEntry;
  /** The lease is then left to expire. */
  bodyStillRunning?: boolean;
  retry?: PendingRun;
  /** Its tick has a checkpoint. */
  checkpointed?: true;
}

/** Ticks that this instance ran unguarded or skipped while the store was down. */
export interface OfflineTicks {
  first: number;
  last: number;
  skipped: boolean;
}

/** What only this instance knows of one job. Anyone may read it; only its own methods change it. */
export type InstanceState = Readonly<State>;

/** All that is worth keeping of a state that is at rest. */
export type RestingState = Pick<State, 'handledUpTo' | 'inTouchSince' | 'standsBy'>;

interface Identity {
  source: string;
  schedule: Schedule;
  jitter?: Jitter;
  environment?: string;
  newOwner: () => string;
}

export const newInstanceState = (identity: Identity): InstanceState => new State(identity);

class State {
  /** The app and method, as in the record. */
  readonly source: string;
  /** This instance's `NODE_ENV`. */
  readonly environment?: string;
  readonly jitter?: Jitter;
  /** The schedule in this instance's code. */
  declared: Schedule;
  /** Of the schedule in force, which it follows. */
  timetable: Timetable;
  /** False while stopped, disabled or shutting down. */
  started = false;
  /** The job is production's, and this instance is in another environment. */
  standsBy = false;
  /** Which schedule is in force, or whose the job is, may have changed since it last asked. */
  mustAskFleet = true;
  /** Set while it follows another instance's schedule: when to check that the instance is still alive. */
  followsOtherUntil?: number;
  /** It was up for the ticks that start after this time, and has not dealt with them. */
  handledUpTo = 0;
  /** The owner of its next claim. A record that already names it shows a claim whose answer was lost. */
  nextOwner: string;
  /** Since when it has been reaching the store. */
  inTouchSince = Infinity;
  /** It is keeping a tick for which the store could not be asked. */
  keepsTick = false;
  /** The last tick that it kept, so that each is reported as deferred only once. */
  deferredTick?: number;
  offline?: OfflineTicks;
  currentRun?: { owner: string; guarded: boolean; progress?: Progress };
  /** The token of the last claim that it ran. */
  lastToken?: number;
  /** Oldest first. */
  reports: readonly RunReport[] = [];

  private readonly newOwner: () => string;

  constructor({ source, schedule, jitter, environment, newOwner }: Identity) {
    this.source = source;
    this.environment = environment;
    this.declared = schedule;
    this.jitter = jitter;
    this.timetable = new Timetable(schedule, jitter);
    this.newOwner = newOwner;
    this.nextOwner = newOwner();
  }

  /** It runs the job's ticks. */
  get active(): boolean {
    return this.started && !this.standsBy;
  }

  get schedule(): Schedule {
    return this.timetable.schedule;
  }

  /** It has no run, and nothing to tell or ask the store. */
  get isAtRest(): boolean {
    const hasNews = this.reports.length > 0 || this.offline !== undefined;
    return !this.currentRun && !hasNews && !this.keepsTick && !this.mustAskFleet;
  }

  /** The latest tick that is due and not dealt with. */
  dueTick(now: number): number | undefined {
    return this.active ? this.timetable.latestDue(this.schedule.next(this.handledUpTo), now) : undefined;
  }

  /** The next tick to wake for. */
  nextTick(): number {
    return this.active ? this.schedule.next(Math.max(this.handledUpTo, this.deferredTick ?? 0)) : Infinity;
  }

  /** A job that runs once is still owed its date if that passed after `upSince`, while the process was booting. */
  start(now: number, upSince = now): void {
    if (this.started) return;
    this.started = true;
    this.follow(this.declared, now);
    this.fleetChanged();
    const { date } = this.schedule;
    if (date !== undefined && date > upSince) this.handledUpTo = Math.min(this.handledUpTo, date - 1);
  }

  /** Starts where an earlier state of the same job came to rest. */
  resume({ handledUpTo, inTouchSince, standsBy }: RestingState): void {
    this.started = true;
    this.mustAskFleet = false;
    this.handledUpTo = handledUpTo;
    this.inTouchSince = inTouchSince;
    this.standsBy = standsBy;
  }

  stop(): void {
    this.started = false;
  }

  /** It is followed only once it is in force. */
  declare(schedule: Schedule): void {
    this.declared = schedule;
    this.fleetChanged();
  }

  /** From `since` on, its ticks are those of this schedule. */
  follow(schedule: Schedule, since: number): void {
    this.timetable = new Timetable(schedule, this.jitter);
    this.handledUpTo = Math.floor(since);
    this.keepsTick = false;
    this.deferredTick = undefined;
  }

  /** What it did without the store, before it knew, is no part of production's history. */
  standBy(): void {
    this.standsBy = true;
    this.offline = undefined;
    this.reports = this.reports.filter(({ claim }) => claim);
  }

  stopStandingBy(now: number): void {
    this.standsBy = false;
    this.follow(this.schedule, now);
  }

  fleetChanged(): void {
    this.mustAskFleet = true;
  }

  /** Before it asks, so that a change that comes meanwhile is not forgotten. */
  askingFleet(): void {
    this.mustAskFleet = false;
    this.followsOtherUntil = undefined;
  }

  followOtherUntil(time: number): void {
    this.followsOtherUntil = time;
  }

  /** The first reading of the store's clock replaces the instance's own, by which `start` noted its time. */
  clockStepped({ step, first }: { step: number; first: boolean }, now: number): void {
    const { date } = this.schedule;
    const owesDate = date !== undefined && date > this.handledUpTo;
    this.deferredTick = undefined;
    this.fleetChanged();
    if (first && !owesDate) this.handledUpTo = Math.floor(this.handledUpTo + step);
    else if (step < -CLOCK_STEP) this.handledUpTo = Math.min(this.handledUpTo, Math.floor(now));
  }

  storeAnswered(now: number): void {
    this.inTouchSince = Math.min(this.inTouchSince, now);
  }

  storeFailed(): void {
    this.inTouchSince = Infinity;
    this.fleetChanged();
  }

  /** It ran the tick, or another instance has it, or it has been skipped. */
  tickHandled(tick: number): void {
    this.handledUpTo = Math.max(this.handledUpTo, this.timetable.startOf(tick));
    this.keepsTick = false;
    this.deferredTick = undefined;
  }

  tickDeferred(tick: number): void {
    this.keepsTick = true;
    this.deferredTick = tick;
  }

  tickHandledOffline(tick: number, { skipped }: { skipped: boolean }): void {
    this.tickHandled(tick);
    this.offline = { first: this.offline?.first ?? tick, last: tick, skipped };
  }

  offlineTicksRecorded(): void {
    this.offline = undefined;
  }

  /** A tick that it keeps stays kept, and is due again at once: the run may be another tick's retry. */
  runStarted(claim: Claim, { guarded }: { guarded: boolean }): void {
    this.currentRun = { owner: claim.owner, guarded };
    this.lastToken = claim.token;
    this.deferredTick = undefined;
    if (guarded) this.nextOwner = this.newOwner();
    if (!claim.manual) this.handledUpTo = Math.max(this.handledUpTo, claim.tick);
  }

  runProgressed(owner: string, progress: Progress): void {
    if (this.currentRun?.owner === owner) this.currentRun = { ...this.currentRun, progress };
  }

  /** Only runs without the store can pile up, and the history would not keep more than `historyLimit` of them. */
  runEnded(owner: string, report: RunReport, historyLimit: number): void {
    if (this.currentRun?.owner === owner) this.currentRun = undefined;
    const hasRoom = !this.standsBy && this.reports.length <= historyLimit;
    if (report.claim || hasRoom) this.reports = [...this.reports, report];
  }

  reportRecorded(): void {
    this.reports = this.reports.slice(1);
  }
}
