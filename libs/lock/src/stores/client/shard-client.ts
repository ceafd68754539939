import { circuitBreaker, CircuitState, ConsecutiveBreaker, handleWhen } from 'cockatiel';
import { LockStoreUnavailableError } from '../../errors.js';
import { ignore } from '../../util/clock.js';
import { answerWithin } from '../../util/time-out.js';
import {
  type AcquireRequest,
  type Answers,
  MIN_GRACE,
  type LeaseRequest,
  type LockStore,
  type LogRequest,
  MAX_GRACE,
  type RecordRenewal,
  type RenewRequest,
  type SwapRequest,
} from '../lock-store.js';
import { Batcher, MAX_QUEUED } from './batcher.js';
import { type AccessCheck, checkGrants } from './check-access.js';
import { isStoreDown, recovering, toStoreError } from './failure.js';
import { Heartbeat, type HeartbeatListener, type HeartbeatSettings, type TimedAnswer } from './heartbeat.js';
import { Restoration } from './restoration.js';

export interface ShardListener extends HeartbeatListener {
  /** The shard may have lost data: restore what you know. */
  reset(restoration: Restoration): void;
}

/** A record whose countdown heartbeats restart, where the store can do that. */
export interface HeartbeatRenewal {
  due(): RecordRenewal | undefined;
  done(): void;
}

export interface ShardSettings extends HeartbeatSettings {
  storeTimeout: number;
  /** Runs at boot and after each reset. */
  checkSettings: AccessCheck;
}

/** `onProgress` restarts the time-out. */
type Operation<T> = (store: LockStore, onProgress: () => void) => Promise<T>;

/** The slowest redial is a time-out on a silent connection, and this for the next beat, the new connection and its first calls. */
const REDIAL_TIME = 1500;

/** Sends before the event loop goes on, because whatever runs next may block it for a good part of a TTL. */
const urgentBatcher = <Request, Answer>(send: (requests: Request[]) => Answers<Answer>) =>
  new Batcher({ defer: (flush) => void Promise.resolve().then(flush) }, send);

/** Every call to one shard: batched, timed out, and failing fast while the shard is down. */
export class ShardClient {
  readonly heartbeat: Heartbeat;
  resets = 0;
  heartbeatRenewal?: HeartbeatRenewal;

  readonly acquires = this.batcher((batch: AcquireRequest[]) => this.acquire(batch));
  readonly releases = this.batcher((batch: LeaseRequest[]) => this.call((store) => store.release(batch)));
  readonly reads = this.batcher((batch: string[]) => this.call((store) => store.read(batch)));
  readonly logs = this.batcher((batch: LogRequest[]) => this.call((store) => store.logs(batch)));
  readonly swaps = this.batcher((batch: SwapRequest[]) => this.grant((store) => store.swap(batch, false)));
  // These keep what is already held, so they are sent even while the shard seems to be down.
  readonly renewals = urgentBatcher((batch: RenewRequest[]) => this.send((store) => store.renew(batch)));
  readonly swapsDuringGrace = this.batcher((batch: SwapRequest[]) =>
    this.send((store) => store.swap(batch, true)),
  );
  readonly recordRenewals = urgentBatcher((batch: RecordRenewal[]) =>
    this.send(async (store) => store.renewRecords?.(batch) ?? batch.map(() => false)),
  );

  // Only the heartbeat probes an open circuit and it sets the pace, so a wall clock that steps cannot keep it open.
  private readonly breaker = circuitBreaker(handleWhen(isStoreDown), {
    breaker: new ConsecutiveBreaker(3),
    halfOpenAfter: -Infinity,
  });
  /** Leases that may exist but have no holder, each with the time by which it has expired anyway. */
  private readonly unreleased = new Map<LeaseRequest, number>();
  private highestToken = 0;
  private epoch?: string;
  private hasLostData = false;
  private restoration?: Restoration;
  /** What the next beat has to pass before the shard counts as up. */
  private readonly checksDue = new Set<AccessCheck>();
  private closed?: LockStoreUnavailableError;

  constructor(
    private readonly store: LockStore,
    private readonly settings: ShardSettings,
    private readonly listener: ShardListener,
  ) {
    this.heartbeat = new Heartbeat(settings, () => this.breaker.execute(() => this.askHeartbeat()), {
      ...listener,
      ready: (answer) => {
        this.retryReleases();
        listener.ready(answer);
      },
    });
    this.checksDue.add(settings.checkSettings);
    void (async () => store.watch?.((hint) => this.heartbeat.noteHint(hint)))().catch(ignore);
  }

  /** Whether the store is a server that says when its connection is lost and back. */
  get isWatched(): boolean {
    return this.store.watch !== undefined;
  }

  /** Finds out whether a grant would work now. Never rejects. */
  async ping(): Promise<void> {
    this.checksDue.add(checkGrants);
    await this.heartbeat.beat();
  }

  /** An answer was older than one before it, whatever the epoch says. The next beat makes that a reset. */
  reportDataLoss(): void {
    this.hasLostData = true;
    this.heartbeat.beatEarly();
  }

  /** Fails at once while the shard is down. */
  call<T>(operation: Operation<T>): Promise<T> {
    const { started, outage } = this.heartbeat;
    if (!started) return this.heartbeat.start().then(() => this.call(operation));
    if (outage) return Promise.reject(outage);
    if (this.breaker.state !== CircuitState.Closed) {
      return Promise.reject(new LockStoreUnavailableError('unreachable', 'its last calls failed'));
    }
    return this.breaker.execute(() => this.send(operation));
  }

  /** Never rejects: what cannot be released now is released when the shard is back. */
  release(lease: LeaseRequest, expiresAt?: number): Promise<boolean> {
    return this.releases.add(lease).catch(() => {
      const { clock, storeTimeout } = this.settings;
      if (this.unreleased.size < MAX_QUEUED) {
        this.unreleased.set(lease, expiresAt ?? clock.monotonic() + lease.ttl + storeTimeout);
      }
      return false;
    });
  }

  /** Waiters also poll, so a store that cannot do this still works. */
  onWake(listener: (waiterId: string) => void): void {
    void (async () => this.store.onWake?.(listener))().catch(ignore);
  }

  /** Lets the releases that are still in their batch go out, and refuses every call after them. */
  async stop(): Promise<void> {
    await this.releases.idle();
    this.closed = new LockStoreUnavailableError('closed', 'the application has shut down');
    this.heartbeat.stop(this.closed);
    this.restoration?.cancel();
  }

  async disconnect(): Promise<void> {
    await this.store.close();
  }

  private batcher<Request, Answer>(send: (requests: Request[]) => Answers<Answer>): Batcher<Request, Answer> {
    return new Batcher({ defer: (flush) => this.settings.clock.defer(flush) }, send);
  }

  /** A call that gives out something new, which a grace period forbids. */
  private grant<T>(operation: Operation<T>): Promise<T> {
    const { started, outage, graceLeft } = this.heartbeat;
    this.heartbeat.noteWork();
    return started && !outage && graceLeft > 0 ? Promise.reject(recovering()) : this.call(operation);
  }

  private async acquire(batch: AcquireRequest[]) {
    let sent: ReturnType<LockStore['acquire']> | undefined;
    try {
      const answers = await this.grant((store) => {
        sent = store.acquire(batch);
        return sent;
      });
      for (const answer of answers) {
        if (typeof answer === 'number' && answer > this.highestToken) this.highestToken = answer;
      }
      return answers;
    } catch (error) {
      if (sent) {
        // The grants may exist, or be made yet. Release them now, and again if an answer comes late.
        const releaseUnused = () => batch.forEach((request) => void this.release(request));
        releaseUnused();
        Promise.resolve(sent).then(releaseUnused, ignore);
      }
      throw error;
    }
  }

  private async send<T>(operation: Operation<T>): Promise<T> {
    try {
      return await this.timed(operation);
    } catch (error) {
      const failure = toStoreError(error);
      // A store can answer heartbeats while its writes fail or hang.
      if (isStoreDown(failure)) this.checksDue.add(checkGrants);
      this.heartbeat.noteFailedCall(failure);
      throw failure;
    }
  }

  private timed<T>(operation: Operation<T>): Promise<T> {
    if (this.closed) return Promise.reject(this.closed);
    const { clock, storeTimeout } = this.settings;
    return answerWithin(clock, storeTimeout, (onProgress) =>
      Promise.resolve(operation(this.store, onProgress)),
    );
  }

  private async askHeartbeat(): Promise<TimedAnswer> {
    try {
      const answer = await this.timed(() => this.beatOnce());
      if (this.checksDue.size === 0 || answer.obstacle) return answer;
      for (const check of this.checksDue) {
        await this.timed(check);
        this.checksDue.delete(check);
      }
      // Again, because the checks have made that answer old.
      return await this.timed(() => this.beatOnce());
    } catch (error) {
      throw toStoreError(error);
    }
  }

  /** It notes a new epoch also from an answer that comes too late: the store has taken it, and lets calls through under it. */
  private async beatOnce(): Promise<TimedAnswer> {
    const { clock, storeTimeout } = this.settings;
    const { hasLostData } = this;
    const sentAt = clock.monotonic();
    const answer = await this.store.heartbeat({
      grace: Math.min(Math.max(MIN_GRACE, storeTimeout + REDIAL_TIME), MAX_GRACE),
      isRestoring: this.restoration?.needs(MIN_GRACE),
      forceNewEpoch: hasLostData,
      renew: this.heartbeatRenewal?.due(),
    });
    if (answer.renewed) this.heartbeatRenewal?.done();
    const wasReset = hasLostData || (this.epoch !== undefined && this.epoch !== answer.epoch);
    this.epoch = answer.epoch;
    if (wasReset && !this.closed) this.restore();
    return { ...answer, sentAt };
  }

  private restore(): void {
    this.resets++;
    this.hasLostData = false;
    this.checksDue.add(this.settings.checkSettings);
    this.restoration?.cancel();
    this.restoration = new Restoration(this.settings.clock);
    void this.restoration.add([this.highestToken], (floor) => this.send((store) => store.raiseTokens(floor)));
    this.listener.reset(this.restoration);
  }

  private retryReleases(): void {
    const now = this.settings.clock.monotonic();
    for (const [lease, expiresAt] of this.unreleased) {
      if (expiresAt > now) void this.release(lease, expiresAt);
    }
    this.unreleased.clear();
  }
}
