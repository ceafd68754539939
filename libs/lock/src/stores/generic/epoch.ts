import { Logger } from '@nestjs/common';
import type { Clock } from '../../util/clock.js';
import { messageOf, printable } from '../../util/text.js';
import { ClockWatch } from '../client/clock-watch.js';
import { contended, newerFormat, recovering } from '../client/failure.js';
import { FORMAT_VERSION, type Heartbeat, type HeartbeatRequest, MIN_GRACE } from '../lock-store.js';
import type { StoreDriver } from '../store-driver.js';
import { Table, uniqueId, View } from './table.js';
import { tokenAt, type TokenClock } from './tokens.js';

/** How often some instance deletes expired rows. It writes the state then, which also shows that writes work. */
const SWEEP_INTERVAL = 5000;
/** A state written this far in the future shows a step back of the clock, even to an instance that has just booted. */
const FUTURE = 5000;
const MAX_TRIES = 10;
const STATE = 'state';

/** The one row that a prefix has besides its leases and records. Times are the server's. */
interface State {
  format: number;
  epoch: string;
  server?: string;
  beganAt: number;
  graceUntil: number;
  /** Grows with each heartbeat that follows a write. Only a loss of data makes it fall. */
  beats: number;
  beatAt: number;
  sweptAt: number;
  /** Tokens are the time plus this, in microseconds. It grows when the clock has stepped back. */
  tokenOffset: number;
}

export interface EpochFacts extends TokenClock {
  epoch: string;
  inGrace: boolean;
}

/** A view that was read in the epoch that this client knows. */
export type CheckedView = View & EpochFacts;

const factsOf = ({ epoch, graceUntil, tokenOffset }: State, now: number): EpochFacts => ({
  now,
  epoch,
  inGrace: now < graceUntil,
  tokenOffset,
});

/** Looks for lost data with every read, and begins a new epoch at the next heartbeat when it has found any. */
export class Epoch {
  /** Set by every write, so that the next heartbeat makes older copies of the data recognisable. */
  hasWritten = false;
  private readonly table: Table<State>;
  private readonly serverClock: ClockWatch;
  private known?: string;
  /** The epoch in which this client has seen a loss. */
  private broken?: string;
  private highestBeats = 0;
  /** `sentAt` and `answeredAt` are on the monotonic clock. */
  private lastRead?: { state: State; serverTime: number; sentAt: number; answeredAt: number };
  private isSweeping = false;
  private failedSweeps = 0;

  constructor(
    private readonly driver: StoreDriver,
    private readonly options: { prefix: string; clock: Clock; foundingGrace: number },
  ) {
    this.table = new Table(options.prefix, 'epoch');
    this.serverClock = new ClockWatch(options.clock);
  }

  /** Throws unless the epoch is the one that the last heartbeat gave. */
  async read(keys: string[]): Promise<CheckedView> {
    const { known } = this;
    const { view, state } = await this.look(keys);
    if (!state || state.epoch !== known || state.epoch === this.broken) throw recovering();
    return Object.assign(view, factsOf(state, view.now));
  }

  /** What a read would probably find now. The server's time lies between `now` and `latest`, unless it has stepped. */
  estimate(): (EpochFacts & { latest: number }) | undefined {
    if (!this.lastRead) return undefined;
    const { state, serverTime, sentAt, answeredAt } = this.lastRead;
    const now = this.options.clock.monotonic();
    return { ...factsOf(state, serverTime + now - answeredAt), latest: serverTime + now - sentAt };
  }

  /** `feedKey` is the row whose version it reports. */
  async heartbeat(request: HeartbeatRequest, feedKey: string): Promise<Heartbeat> {
    if (request.forceNewEpoch) this.broken = this.known;
    for (let tries = 0; tries < MAX_TRIES; tries++) {
      const { view, state: stored, sentAt } = await this.look([feedKey]);
      const state =
        stored && stored.epoch !== this.broken
          ? this.goOn(stored, view, request)
          : this.begin(stored, view, request);
      if (state !== stored && !(await this.store(view, state))) continue;

      const isNewEpoch = state.epoch !== this.known;
      this.known = state.epoch;
      this.serverClock.note(view.now, sentAt);
      // Not with a new epoch: the caller must learn of that even if writes hang.
      if (state === stored && !isNewEpoch) await this.beat(view, state);
      const feedVersion = view.rows.get(feedKey)?.version ?? '';
      return { now: view.now, epoch: state.epoch, grace: state.graceUntil - view.now, feedVersion };
    }
    throw contended();
  }

  async raiseTokens(floor: number): Promise<void> {
    for (let tries = 0; tries < MAX_TRIES; tries++) {
      const view = await this.read([]);
      if (tokenAt(view) > floor) return;
      const tokenOffset = Math.ceil(floor / 1000 - view.now) + 1;
      if (await this.store(view, { ...this.table.get(view, STATE)!, tokenOffset })) return;
    }
    throw contended();
  }

  private async look(keys: string[]) {
    const { highestBeats, known } = this;
    const sentAt = this.options.clock.monotonic();
    const view = new View(await this.driver.read([this.table.keyOf(STATE), ...keys]));
    const state = this.table.get(view, STATE);
    if (!state) return { view, state, sentAt };
    if (state.format !== FORMAT_VERSION) throw newerFormat(state.format);

    const hasLostData = state.server !== view.server || state.beats < highestBeats;
    const hasClockStepped =
      state.beatAt > view.now + FUTURE ||
      (state.epoch === known && this.serverClock.hasStepped(view.now, sentAt));
    if (hasLostData || hasClockStepped) this.broken = state.epoch;
    this.highestBeats = Math.max(this.highestBeats, state.beats);
    this.lastRead = { state, serverTime: view.now, sentAt, answeredAt: this.options.clock.monotonic() };
    return { view, state, sentAt };
  }

  private begin(before: State | undefined, { now, server }: View, request: HeartbeatRequest): State {
    const seemsNew = !before && this.known === undefined;
    const steppedBackBy = before && before.beatAt > now ? before.beatAt - now + SWEEP_INTERVAL : 0;
    return {
      ...before,
      format: FORMAT_VERSION,
      epoch: uniqueId(),
      server,
      beganAt: now,
      graceUntil: now + (seemsNew ? this.options.foundingGrace : request.grace),
      // Above what any other instance has seen, or each would begin an epoch of its own.
      beats: Math.max(Math.floor(now), this.highestBeats + 1000),
      beatAt: now,
      sweptAt: now,
      tokenOffset: (before?.tokenOffset ?? 0) + Math.ceil(steppedBackBy),
    };
  }

  /** The same object, unless the grace period has to last longer. */
  private goOn(state: State, { now }: View, request: HeartbeatRequest): State {
    let { graceUntil } = state;
    // Whoever began it may have taken the store for new.
    if (this.known !== undefined && this.known !== state.epoch) {
      graceUntil = Math.max(graceUntil, state.beganAt + request.grace);
    }
    if (request.isRestoring && graceUntil > now) graceUntil = Math.max(graceUntil, now + MIN_GRACE);
    return graceUntil === state.graceUntil ? state : { ...state, graceUntil };
  }

  /** If another instance gets in first, it has done the same. */
  private async beat(view: View, state: State): Promise<void> {
    const { now } = view;
    const isSweepDue = now >= state.sweptAt + SWEEP_INTERVAL;
    if (now < state.graceUntil || !(isSweepDue || this.hasWritten)) return;
    this.hasWritten = false;
    const next = { ...state, beats: state.beats + 1, beatAt: now, sweptAt: isSweepDue ? now : state.sweptAt };
    // Not awaited: a sweep that is slow or fails is no outage.
    if ((await this.store(view, next)) && isSweepDue) void this.sweep(now);
  }

  private async sweep(now: number): Promise<void> {
    if (this.isSweeping) return;
    this.isSweeping = true;
    try {
      await this.driver.deleteExpired(Math.floor(now));
      this.failedSweeps = 0;
    } catch (error) {
      // Once may be an outage, which is logged anyway.
      this.failedSweeps++;
      if (this.failedSweeps === 2) {
        new Logger('LockModule').error(
          `Expired rows cannot be deleted, so the lock store grows: ${printable(messageOf(error))}`,
        );
      }
    }
    this.isSweeping = false;
  }

  private async store(view: View, state: State): Promise<boolean> {
    const [isStored] = await this.driver.write([this.table.set(view, STATE, state)], { mayBeLost: false });
    if (isStored) this.highestBeats = Math.max(this.highestBeats, state.beats);
    return isStored;
  }
}
