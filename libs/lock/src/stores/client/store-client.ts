import { EventEmitter } from 'node:events';
import type { Settings } from '../../config/settings.js';
import { LockConfigError, type LockStoreUnavailableError } from '../../errors.js';
import { ignore, sleep, within } from '../../util/clock.js';
import { hashOf } from '../../util/hash.js';
import {
  type AcquireRequest,
  CHANGE_FEED_KEY,
  type Finding,
  type HeldLease,
  type LeaseRequest,
  type LockStore,
  type LogRequest,
  type RecordRenewal,
  type Refusal,
  type RenewRequest,
  type StoredRecord,
  type SwapRequest,
} from '../lock-store.js';
import { checkGrants, checkSolePrefix } from './check-access.js';
import { kindOf } from './failure.js';
import { openShards } from './open-shards.js';
import { type Demand, Pace } from './pace.js';
import type { Restoration } from './restoration.js';
import { type HeartbeatRenewal, ShardClient } from './shard-client.js';
import type { StoreClock } from './store-clock.js';
import { StoreLog } from './store-log.js';

export interface StoreStatus {
  store: string;
  state: 'up' | 'recovering' | 'down';
  error?: string;
  /** Of the last heartbeat, in milliseconds. */
  latency: number;
  /** This instance's clock minus the store's, in milliseconds. */
  clockOffset: number;
}

/** Whether an event concerns this key. On Cluster, each concerns only some. */
export type Affects = (key: string) => boolean;

interface StoreEvents {
  /** After each heartbeat that finds no grace period. */
  ready: [affects: Affects, feedVersion: string | undefined];
  /** The store may have lost data: restore what you know. */
  reset: [affects: Affects, restoration: Restoration];
  clockRead: [time: StoreClock, reading: { step: number; first: boolean }];
}

/** A server that is back is noticed within this time. */
const RETURN_NOTICED_IN = 750;

/**
 * The only way to the store. It sends each key to its shard (Cluster has eight, other stores one), and every failure
 * is a `LockStoreUnavailableError`. Fields are #private so that logging a service shows no credentials.
 */
export class StoreClient extends EventEmitter<StoreEvents> {
  /** True once the first heartbeat is over, however it went. Calls made before then wait for it. */
  started = false;
  /** Of all shards together. */
  resets = 0;
  readonly #settings: Settings;
  readonly #shards: ShardClient[];
  readonly #listening = new Set<ShardClient>();
  readonly #log: StoreLog;
  readonly #pace: Pace;
  #diagnosed?: Promise<void>;
  #closing?: Promise<void>;

  static async open(settings: Settings): Promise<StoreClient> {
    return new StoreClient(await openShards(settings), settings);
  }

  private constructor(stores: LockStore[], settings: Settings) {
    super();
    this.#settings = settings;
    this.#log = new StoreLog(settings);
    this.#pace = new Pace(settings);
    this.#shards = stores.map((store) => this.#connect(store));
  }

  /** Never rejects. */
  async start(): Promise<void> {
    await Promise.all(this.#shards.map(({ heartbeat }) => heartbeat.start()));
    this.started = true;
  }

  /** Starts, and throws if the store refuses the settings. One that is unreachable does not fail the boot. */
  async boot(): Promise<void> {
    await this.start();
    const refusal = this.#problems().find((problem) => kindOf(problem) === 'refused');
    if (refusal) {
      throw new LockConfigError(`The lock store [${this.#log.name}] cannot be used: ${refusal.detail}`);
    }
    this.#log.booted = true;
    await this.#warnOfWeaknesses();
  }

  /** Keeps the heartbeat fast while it is busy, and has the store asked shortly before its next work. */
  addDemand(demand: Demand): void {
    this.#pace.add(demand);
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#close());
  }

  // Leases

  acquire(request: AcquireRequest): Promise<number | Refusal> {
    return this.#shardOf(request.key).acquires.add(request);
  }

  renew(request: RenewRequest): Promise<boolean> {
    return this.#shardOf(request.key).renewals.add(request);
  }

  /** Never rejects: what cannot be released now is released when the store is back. */
  release(request: LeaseRequest): Promise<boolean> {
    return this.#shardOf(request.key).release(request);
  }

  /** Releases another's lease: now, or not at all. */
  revoke({ key, owner }: HeldLease): Promise<boolean> {
    return this.#shardOf(key).releases.add({ key, owner, ttl: 0 });
  }

  /** The live leases among `keys`, or all of them. */
  async leases(keys?: string[]): Promise<HeldLease[]> {
    const found = this.#shards.map(async (shard) => {
      const own = keys?.filter((key) => this.#shardOf(key) === shard);
      return own?.length === 0 ? [] : shard.call((store, onPage) => store.leases(own, onPage));
    });
    return (await Promise.all(found)).flat();
  }

  /** Makes every later token of these keys higher than `token`, which one of them was given. For speed, they are named only if there are shards to tell. */
  async shareToken(keys: () => string[], token: number): Promise<void> {
    if (this.#shards.length === 1) return;
    const shards = new Set(keys().map((key) => this.#shardOf(key)));
    await Promise.all([...shards].map((shard) => shard.call((store) => store.raiseTokens(token))));
  }

  /** Listens for the hint that it is a waiter's turn at this key. Pass the same listener every time. */
  onWake(key: string, listener: (waiterId: string) => void): void {
    const shard = this.#shardOf(key);
    if (this.#listening.has(shard)) return;
    this.#listening.add(shard);
    shard.onWake(listener);
  }

  // Records

  read(key: string): Promise<StoredRecord> {
    return this.#shardOf(key).reads.add(key);
  }

  /** Compare and set. */
  swap(request: SwapRequest): Promise<StoredRecord & { swapped: boolean }> {
    return this.#shardOf(request.key).swaps.add(request);
  }

  /** A `swap` that keeps, restores or ends what is already held, and so is allowed during a grace period. */
  swapDuringGrace(request: SwapRequest): Promise<StoredRecord & { swapped: boolean }> {
    return this.#shardOf(request.key).swapsDuringGrace.add(request);
  }

  /** False proves nothing: the store may be unable to renew this way. */
  renewRecord(request: RecordRenewal): Promise<boolean> {
    return this.#shardOf(request.key).recordRenewals.add(request);
  }

  /** For one record, which must be in the change feed's shard. */
  renewWithHeartbeat(renewal: HeartbeatRenewal): void {
    this.#shardOf(CHANGE_FEED_KEY).heartbeatRenewal = renewal;
  }

  log(request: LogRequest): Promise<string[]> {
    return this.#shardOf(request.key).logs.add(request);
  }

  async recordKeys(): Promise<string[]> {
    const found = this.#shards.map((shard) => shard.call((store, onPage) => store.recordKeys(onPage)));
    return (await Promise.all(found)).flat();
  }

  /** Has every instance look at the change feed now, where the store can tell them. */
  announce(): Promise<void> {
    return this.#shardOf(CHANGE_FEED_KEY).call(async (store) => store.announce?.());
  }

  /** This record is older than it was. A reset follows. */
  reportDataLoss(key: string): void {
    this.#shardOf(key).reportDataLoss();
  }

  // State

  /** The clock that times this key. */
  timeOf(key: string): StoreClock {
    return this.#shardOf(key).heartbeat.time;
  }

  inSameShard(key: string, other: string): boolean {
    return this.#shardOf(key) === this.#shardOf(other);
  }

  /** Changes whenever the store may have lost this key. */
  resetsOf(key: string): number {
    return this.#shardOf(key).resets;
  }

  /** Why this key cannot be reached, as of the last heartbeat. */
  outageOf(key: string): LockStoreUnavailableError | undefined {
    return this.#shardOf(key).heartbeat.outage;
  }

  /** Whether a server that seemed to be away answers within `limit`. It may have come back since the last heartbeat. */
  async isBackWithin(limit: number): Promise<boolean> {
    const { clock } = this.#settings;
    if (!this.#shards[0].isWatched) return false;
    const deadline = clock.monotonic() + Math.min(limit, RETURN_NOTICED_IN);
    while (this.#problems().length > 0 && clock.monotonic() < deadline) await sleep(clock, 25);
    return this.#problems().length === 0;
  }

  status(): StoreStatus {
    const heartbeats = this.#shards.map(({ heartbeat }) => heartbeat);
    const error = this.#problems()[0]?.message;
    const isRecovering = heartbeats.some(({ graceLeft }) => graceLeft > 0);
    return {
      store: this.#log.name,
      state: error ? 'down' : isRecovering ? 'recovering' : 'up',
      error,
      latency: Math.max(...heartbeats.map(({ latency }) => latency)),
      clockOffset: this.#settings.clock.wall() - heartbeats[0].time.now(),
    };
  }

  /** Brings `status` up to date. */
  async ping(): Promise<void> {
    await Promise.all(this.#shards.map((shard) => shard.ping()));
  }

  async diagnose(): Promise<Finding[]> {
    const findings = await Promise.all(
      this.#shards.map((shard) => shard.call(async (store) => (await store.diagnose?.()) ?? [])),
    );
    // Shards on one node find the same things.
    return [...new Map(findings.flat().map((finding) => [finding.check, finding])).values()];
  }

  #shardOf(key: string): ShardClient {
    if (this.#shards.length === 1) return this.#shards[0];
    return this.#shards[hashOf(key) % this.#shards.length];
  }

  #connect(store: LockStore): ShardClient {
    const { clock, storeTimeout, prefix } = this.#settings;
    const checkSettings = store === this.#settings.store ? checkSolePrefix(prefix) : checkGrants;
    const affects = (key: string) => this.#shardOf(key) === shard;
    const isPollDue = (quietFor: number) => this.#isPollDue(shard, quietFor);
    const shard: ShardClient = new ShardClient(
      store,
      { clock, storeTimeout, checkSettings, pace: this.#pace, isPollDue },
      {
        down: (error) => this.#log.down(error),
        up: () => {
          if (this.#problems().length === 0) this.#log.back();
        },
        clockRead: (reading) => this.emit('clockRead', shard.heartbeat.time, reading),
        ready: ({ feedVersion }) => {
          void this.#warnOfWeaknesses();
          this.emit('ready', affects, feedVersion);
        },
        reset: (restoration) => {
          this.resets++;
          this.#diagnosed = undefined;
          this.#log.reset();
          this.emit('reset', affects, restoration);
        },
      },
    );
    return shard;
  }

  /** Each `idlePoll`, the shard with the change feed is asked. Cluster's other shards take turns. */
  #isPollDue(shard: ShardClient, quietFor: number): boolean {
    const { idlePoll } = this.#settings;
    const feedShard = this.#shardOf(CHANGE_FEED_KEY);
    if (quietFor < idlePoll || shard === feedShard) return quietFor >= idlePoll;
    const others = this.#shards.filter((other) => other !== feedShard);
    const [quietest, ...rest] = others.sort((a, b) => b.heartbeat.quietFor - a.heartbeat.quietFor);
    return shard === quietest && rest.every(({ heartbeat }) => heartbeat.quietFor >= idlePoll);
  }

  #problems(): LockStoreUnavailableError[] {
    return this.#shards.flatMap(({ heartbeat }) => heartbeat.problem ?? []);
  }

  /** At boot, or when a store that was down then first answers, and after a reset, which may have led to another server. */
  async #warnOfWeaknesses(): Promise<void> {
    if (!this.#log.booted || this.#shards.some(({ heartbeat }) => heartbeat.outage)) return;
    this.#diagnosed ??= this.diagnose().then(
      (findings) => this.#log.warnOf(findings),
      () => {
        if (this.#problems().length > 0) this.#diagnosed = undefined;
      },
    );
    await this.#diagnosed;
  }

  async #close(): Promise<void> {
    const { clock, storeTimeout, store: appsOwnStore } = this.#settings;
    await Promise.all(this.#shards.map((shard) => shard.stop()));
    if (appsOwnStore && !appsOwnStore.forPrefix) return;
    const disconnected = Promise.allSettled(this.#shards.map((shard) => shard.disconnect()));
    await within(clock, storeTimeout, disconnected.then(ignore), ignore);
  }
}
