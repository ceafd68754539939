import { EventEmitter } from 'node:events';
import { circuitBreaker, CircuitState, ConsecutiveBreaker, handleAll } from 'cockatiel';
import { type Clock, ignore, sleep, within } from '../clock.js';
import { LockConfigError, LockStoreUnavailableError } from '../errors.js';
import { Batcher, MAX_QUEUED } from './batcher.js';
import {
  type AcquireRequest,
  type Answers,
  type Heartbeat,
  type LeaseRequest,
  type LockStore,
  recovering,
  type SwapRequest,
} from './lock-store.js';
import { StoreClock } from './store-clock.js';

const HEARTBEAT = 500;
const HEARTBEAT_WHILE_DOWN = 200;

interface LinkEvents {
  /** The store answered a heartbeat and grants again. */
  ready: [];
  down: [error: LockStoreUnavailableError];
  up: [];
  /** The store lost data: put back what you know. */
  forgot: [];
  clock: [step: number, first: boolean];
}

/** What every store gets for free: batches, time-outs, a circuit breaker, a heartbeat and a clock. */
export class StoreLink extends EventEmitter<LinkEvents> {
  readonly time: StoreClock;
  epoch?: string;
  /** Why the last heartbeat failed. */
  outage?: LockStoreUnavailableError;
  /** The store answered in a way that shows the settings are wrong. */
  misconfigured?: LockConfigError;
  latency = 0;
  highestToken = 0;

  readonly acquires = this.lane((batch: AcquireRequest[]) => this.grant(batch));
  readonly releases = this.lane((batch: LeaseRequest[]) => this.call(() => this.store.release(batch)));
  readonly reads = this.lane((batch: string[]) => this.call(() => this.store.read(batch)));
  readonly logs = this.lane((batch: { key: string; limit: number }[]) =>
    this.call(() => this.store.logs(batch)),
  );
  readonly swaps = this.lane((batch: SwapRequest[]) => this.call(() => this.store.swap(batch, false), true));
  // Keeping what is already held goes around the breaker: it must not wait for the circuit to close.
  readonly renewals = this.lane((batch: LeaseRequest[]) => this.timed(() => this.store.renew(batch)));
  readonly restores = this.lane((batch: SwapRequest[]) => this.timed(() => this.store.swap(batch, true)));

  // Only the heartbeat probes an open circuit and it sets the pace, so a wall clock that steps cannot keep it open.
  private readonly breaker = circuitBreaker(handleAll, {
    breaker: new ConsecutiveBreaker(3),
    halfOpenAfter: -Infinity,
  });
  /** Leases that may exist but have no holder, each with the time by which it has expired anyway. */
  private readonly orphans = new Map<LeaseRequest, number>();
  private graceUntil = 0;
  private nextEarlyBeat = 0;
  private starting?: Promise<void>;
  started = false;
  closed = false;
  private beating?: Promise<void>;
  private timer: unknown;

  constructor(
    readonly store: LockStore,
    private readonly clock: Clock,
    private readonly timeout: number,
  ) {
    super();
    this.time = new StoreClock(clock);
  }

  /** Never rejects: an app boots with its store down. */
  start(): Promise<void> {
    return (this.starting ??= this.beat().then(async () => {
      // A heartbeat that is answered slowly moves the end.
      while (this.inGrace) await sleep(this.clock, this.graceUntil - this.clock.monotonic() + 2);
      this.started = true;
    }));
  }

  get inGrace(): boolean {
    return this.graceUntil !== 0 && this.clock.monotonic() < this.graceUntil;
  }

  /** Runs a store call under the breaker and the time-out. */
  call<T>(operation: () => Promise<T>, grants = false): Promise<T> {
    if (!this.started) return this.start().then(() => this.call(operation, grants));
    if (this.outage || this.breaker.state !== CircuitState.Closed) {
      return Promise.reject(
        this.outage ?? new LockStoreUnavailableError('unreachable', 'its last calls failed'),
      );
    }
    if (grants && this.inGrace) return Promise.reject(recovering());
    return this.breaker.execute(() => this.timed(operation));
  }

  /** Never rejects: what cannot be released now is released when the store is back. */
  release(lease: LeaseRequest, expiry = 0): Promise<boolean> {
    return this.releases.add(lease).catch(() => {
      if (this.orphans.size < MAX_QUEUED) {
        this.orphans.set(lease, expiry || this.clock.monotonic() + lease.ttl + this.timeout);
      }
      return false;
    });
  }

  async close(): Promise<void> {
    // Releases still in their batch go out before the connection closes.
    await this.releases.idle();
    this.closed = true;
    this.outage = new LockStoreUnavailableError('closed', 'the application has shut down');
    this.clock.clearTimer(this.timer);
  }

  private lane<Request, Answer>(send: (requests: Request[]) => Answers<Answer>): Batcher<Request, Answer> {
    return new Batcher((flush) => this.clock.defer(flush), send);
  }

  private grant(batch: AcquireRequest[]) {
    let sent: ReturnType<LockStore['acquire']> | undefined;
    return this.call(() => (sent = this.store.acquire(batch)), true).catch((error: unknown) => {
      // The grants may exist, or be made yet. Hand them back now, and again if an answer comes late.
      const handBack = () => batch.forEach((request) => void this.release(request));
      if (sent) handBack();
      sent?.then(handBack, ignore);
      throw error;
    });
  }

  private timed<T>(operation: () => Promise<T>): Promise<T> {
    if (this.closed) return Promise.reject(this.outage);
    const late = () => Promise.reject(new Error(`no answer within ${this.timeout} ms`));
    return within(this.clock, this.timeout, operation(), late).catch((error: unknown) => {
      // The cause may be a new epoch, and the sooner that is known the more can be put back.
      // Not after every failure: a good heartbeat makes callers try again, and the two would chase each other.
      if (!this.outage && this.clock.monotonic() >= this.nextEarlyBeat) {
        this.nextEarlyBeat = this.clock.monotonic() + HEARTBEAT_WHILE_DOWN;
        void this.beat();
      }
      if (error instanceof LockConfigError) this.misconfigured = error;
      throw LockStoreUnavailableError.from(error);
    });
  }

  /** Asks the store for its time and epoch, now and from then on. */
  beat(): Promise<void> {
    return (this.beating ??= this.listen().then(() => {
      this.beating = undefined;
      this.clock.clearTimer(this.timer);
      if (this.closed) return;
      const grace = this.inGrace ? this.graceUntil - this.clock.monotonic() + 1 : Infinity;
      this.timer = this.clock.setTimer(
        () => void this.beat(),
        Math.min(grace, this.outage ? HEARTBEAT_WHILE_DOWN : HEARTBEAT),
        grace === Infinity,
      );
    }));
  }

  /** Also for an answer that comes too late: the store has taken the new epoch, and lets calls through under it. */
  private noteEpoch(beat: Heartbeat): Heartbeat {
    const forgot = this.epoch !== undefined && this.epoch !== beat.epoch;
    this.epoch = beat.epoch;
    if (forgot && !this.closed) {
      this.timed(() => this.store.raiseTokens(this.highestToken)).catch(ignore);
      this.emit('forgot');
    }
    return beat;
  }

  private async listen(): Promise<void> {
    const sentAt = this.clock.monotonic();
    const wasDown = this.outage !== undefined;
    let beat;
    try {
      beat = await this.breaker.execute(() =>
        this.timed(() => this.store.heartbeat().then((answer) => this.noteEpoch(answer))),
      );
    } catch (error) {
      if (this.closed) return;
      this.outage = LockStoreUnavailableError.from(error);
      if (!wasDown) this.emit('down', this.outage);
      return;
    }
    if (this.closed) return;

    const now = this.clock.monotonic();
    const first = !this.time.measured;
    this.latency = now - sentAt;
    this.graceUntil = beat.grace > 0 ? now + beat.grace : 0;
    this.outage = undefined;
    this.emit('clock', this.time.measure(beat.now, sentAt), first);
    if (wasDown) this.emit('up');
    for (const [lease, expiry] of this.orphans) if (expiry > now) void this.release(lease, expiry);
    this.orphans.clear();
    if (!this.inGrace) this.emit('ready');
  }
}
