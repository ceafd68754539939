import type { Settings } from '../../config/settings.js';
import { ignore, sleep, systemClock } from '../../util/clock.js';
import { ClockWatch } from '../client/clock-watch.js';
import { newerFormat, recovering } from '../client/failure.js';
import {
  type AcquireRequest,
  FORMAT_VERSION,
  MIN_GRACE,
  type Heartbeat,
  type HeartbeatRequest,
  type HeldLease,
  type LeaseRequest,
  type LockStore,
  type LogRequest,
  type RecordRenewal,
  type Refusal,
  type RenewRequest,
  type StoreHint,
  type SwapRequest,
} from '../lock-store.js';
import { diagnoseRedis } from './diagnose-redis.js';
import type { Argument, RedisConnection } from './redis-connection.js';
import type { Replicas } from './replicas.js';
import { ACQUIRE } from './scripts/acquire.js';
import { ANNOUNCE } from './scripts/announce.js';
import { HEARTBEAT, parseHeartbeat, SERVER_FACTS } from './scripts/heartbeat.js';
import { HOLDERS } from './scripts/holders.js';
import { RAISE_TOKENS } from './scripts/raise-tokens.js';
import { READ_LOGS } from './scripts/read-logs.js';
import { READ_RECORDS } from './scripts/read-records.js';
import { RELEASE } from './scripts/release.js';
import { RENEW_RECORDS } from './scripts/renew-records.js';
import { RENEW } from './scripts/renew.js';
import { SCAN_LEASES, SCAN_RECORDS } from './scripts/scan.js';
import { column, type Script } from './scripts/script.js';
import { SWAP_RECORDS } from './scripts/swap-records.js';
import { SWEEP } from './scripts/sweep.js';
import { infoField } from './side-connection.js';

const HOLDERS_PAGE = 256;
/** How long a new instance gives idle ones to notice that data was lost, before it takes the store as it is. */
const LOOK_TIME = 200;

// Some servers send a script's numbers as text, so each is read with `Number`.
type HolderReply = [index: number, owner: string, expiresIn: number];
type AcquireReply = number | [baseToken: number, ...refusals: HolderReply[]];
type RecordReply = [expiresIn: number, body: string];

/** One shard on one Redis primary. Every key carries the shard's hash tag, so a script may touch any of them. */
export class RedisStore implements LockStore {
  /** The server's run id, where INFO is allowed. */
  server = '';
  protected readonly keyPrefix: string;
  protected readonly recordsKey: string;
  /** The hashes besides the leases, whose eviction is a reset. */
  protected readonly hashKeys: string[];
  protected readonly usesReplicas: boolean = true;
  private readonly leasesKey: string;
  private readonly clock: ClockWatch;
  /** The epoch, and the highest count of heartbeats and token seen in it. */
  private known = { epoch: '', beats: 0, token: 0 };
  private readonly scriptsSent = new Set<Script>();
  private replicas?: Replicas;
  private hasLetOthersLook = false;
  private sweeping = false;

  constructor(
    private readonly connection: RedisConnection,
    private readonly settings: Pick<Settings, 'prefix' | 'storeTimeout'>,
    tag = 0,
  ) {
    this.keyPrefix = `${settings.prefix}:{${tag}}:`;
    this.leasesKey = `${this.keyPrefix}leases`;
    this.recordsKey = `${this.keyPrefix}records`;
    this.hashKeys = [this.recordsKey];
    this.clock = new ClockWatch(systemClock);
  }

  async heartbeat(request: HeartbeatRequest = { grace: MIN_GRACE }): Promise<Heartbeat> {
    const { connection, leasesKey } = this;
    await connection.connect();
    const sentAt = systemClock.monotonic();
    const { now, epoch, grace, beats, obstacle, feedVersion, hasMoreToSweep, renewed, facts } =
      await this.beat(request);
    const isSameEpoch = epoch === this.known.epoch;
    if (isSameEpoch && this.clock.hasStepped(now, sentAt)) {
      return this.heartbeat({ ...request, forceNewEpoch: true });
    }

    this.server = infoField(facts, 'run_id');
    this.replicas = this.usesReplicas ? connection.replicasFor(leasesKey) : undefined;
    const replicasObstacle = await this.replicas?.observe(facts, leasesKey);
    // Last, because from here on the server lets calls through.
    this.clock.note(now, sentAt);
    if (!isSameEpoch) {
      this.known = { epoch, beats: 0, token: 0 };
      this.scriptsSent.clear();
    }
    this.known.beats = Math.max(this.known.beats, beats);
    connection.subscribe(leasesKey);
    if (hasMoreToSweep && !this.sweeping) void this.sweep();
    const notifies = connection.subscription.isWorking;
    return {
      now,
      epoch,
      grace,
      obstacle: obstacle || replicasObstacle,
      notifies,
      feedVersion,
      renewed,
    };
  }

  watch(listener: (hint: StoreHint) => void): void {
    this.connection.watch(listener);
  }

  async announce() {
    await this.run(ANNOUNCE, [], [this.connection.subscription.fleetChannel]);
  }

  async acquire(requests: AcquireRequest[]) {
    const args = leaseArguments(requests);
    if (requests.some(({ waiter }) => waiter)) {
      args.push(column(requests, ({ waiter }) => (waiter ? `${waiter.ticket} ${waiter.id}` : '')));
    }
    const { known } = this;
    const grantedAny = (reply: AcquireReply) => !Array.isArray(reply) || reply.length - 1 < requests.length;
    const reply = await this.grant(ACQUIRE, [], args, grantedAny);
    const [base, ...refusals] = Array.isArray(reply) ? reply : [reply];
    const baseToken = Number(base);
    known.token = Math.max(known.token, baseToken + requests.length);
    const answers = requests.map((_, index): number | Refusal => baseToken + index + 1);
    for (const [index, owner, expiresIn] of refusals) {
      answers[index] = { owner: owner || null, expiresIn: Number(expiresIn) };
    }
    return answers;
  }

  async renew(requests: RenewRequest[]) {
    const args = leaseArguments(requests);
    if (requests.some(({ grant }) => grant)) args.push(column(requests, ({ grant }) => grant?.token ?? ''));
    return allBut(requests, await this.grant(RENEW, [], args, doneAny(requests)));
  }

  async release(requests: Omit<LeaseRequest, 'ttl'>[]) {
    const keys = column(requests, ({ key }) => key);
    const owners = column(requests, ({ owner }) => owner);
    return allBut(
      requests,
      await this.run(
        RELEASE,
        [],
        [requests.length, keys + owners, this.connection.subscription.fleetChannel],
      ),
    );
  }

  async leases(keys?: string[], onPage?: () => void): Promise<HeldLease[]> {
    if (!keys) {
      const found = await this.scan<[key: string, owner: string, expiresIn: number]>(SCAN_LEASES, [], onPage);
      // A scan can give a key twice.
      return [
        ...new Map(
          found.map(([key, owner, left]) => [key, { key, owner, expiresIn: Number(left) }]),
        ).values(),
      ];
    }
    const leases: HeldLease[] = [];
    for (let start = 0; start < keys.length; start += HOLDERS_PAGE) {
      const page = keys.slice(start, start + HOLDERS_PAGE);
      for (const [index, owner, expiresIn] of await this.run<HolderReply[]>(HOLDERS, [], page)) {
        leases.push({ key: page[index], owner, expiresIn: Number(expiresIn) });
      }
      onPage?.();
    }
    return leases;
  }

  async raiseTokens(floor: number) {
    await this.run(RAISE_TOKENS, [], [floor]);
  }

  onWake(listener: (waiterId: string) => void): void {
    this.connection.onWake = listener;
    this.connection.subscribe(this.leasesKey);
  }

  async read(keys: string[]) {
    const reply = await this.run<RecordReply[]>(READ_RECORDS, [this.recordsKey], keys);
    return reply.map(([expiresIn, body]) => ({ body: body || null, expiresIn: Number(expiresIn) }));
  }

  async swap(requests: SwapRequest[], restoring: boolean) {
    const logKeys = requests
      .filter(({ log, next }) => log.length > 0 || !next)
      .map(({ key }) => this.logKey(key));
    const args = [
      requests.length,
      restoring ? 'restoring' : '',
      column(requests, ({ key }) => key),
      column(requests, ({ expected }) => expected ?? ''),
      column(requests, ({ next }) => next ?? ''),
      column(requests, ({ ttl }) => ttl ?? ''),
      column(requests, ({ log }) => log.length),
      column(requests, ({ keep }) => keep),
      ...requests.flatMap(({ log }) => log),
    ];
    const claimedAny = (reply: (number | RecordReply)[]) =>
      reply.some((answer, index) => !Array.isArray(answer) && requests[index].ttl);
    const keys = [this.recordsKey, ...logKeys];
    // Only a write that starts a countdown gives anyone something to trust.
    const reply = await (requests.some(({ ttl }) => ttl)
      ? this.grant(SWAP_RECORDS, keys, args, claimedAny)
      : this.run<(number | RecordReply)[]>(SWAP_RECORDS, keys, args));
    return reply.map((answer, index) => {
      if (!Array.isArray(answer)) {
        return { swapped: true, body: requests[index].next, expiresIn: Number(answer) };
      }
      const [expiresIn, body] = answer;
      return { swapped: false, body: body || null, expiresIn: Number(expiresIn) };
    });
  }

  async renewRecords(requests: RecordRenewal[]) {
    const args = renewalArguments(requests);
    return allBut(requests, await this.grant(RENEW_RECORDS, [this.recordsKey], args, doneAny(requests)));
  }

  logs(requests: LogRequest[]) {
    const logKeys = requests.map(({ key }) => this.logKey(key));
    const limits = requests.map(({ limit }) => limit);
    return this.run<string[][]>(READ_LOGS, logKeys, limits);
  }

  async recordKeys(onPage?: () => void) {
    return [...new Set(await this.scan<string>(SCAN_RECORDS, [this.recordsKey], onPage))];
  }

  diagnose() {
    return diagnoseRedis(this.connection, {
      key: this.leasesKey,
      timeout: this.settings.storeTimeout,
      usesReplicas: this.usesReplicas,
    });
  }

  async close() {
    this.connection.close();
  }

  protected logKey(key: string): string {
    return `${this.keyPrefix}log:${key}`;
  }

  /** `keys` and `args` follow those that every script starts with. */
  protected run<T>(
    script: Script,
    keys: string[],
    args: Argument[],
    { onSent, info }: { onSent?: () => void; info?: string } = {},
  ): Promise<T> {
    const { epoch, beats, token } = this.known;
    const guard = { epoch, beats, token, deadline: this.clock.deadline(this.settings.storeTimeout) };
    const isNew = !this.scriptsSent.has(script);
    if (isNew) this.scriptsSent.add(script);
    return this.connection.run<T>({
      script,
      keys: [this.leasesKey, ...keys],
      guard,
      info,
      args,
      isNew,
      onSent,
    });
  }

  private async beat(request: HeartbeatRequest): Promise<ReturnType<typeof parseHeartbeat>> {
    const { connection } = this;
    const { subscription, infoWorks } = connection;
    const info = await connection.infoFromOutside(this.leasesKey);
    const flags = [request.isRestoring ? 'restoring' : '', request.forceNewEpoch ? 'force' : ''];
    const { key, marker, ttl } = request.renew ?? { key: '', marker: '', ttl: 0 };
    const channels = [subscription.fleetChannel, subscription.expectEcho()];
    const args = [request.grace, ...flags, ...channels, key, marker, ttl];
    const reply = parseHeartbeat(await this.run(HEARTBEAT, this.hashKeys, args, { info }));
    const { format, wasQuiet, facts } = reply;
    if (format !== String(FORMAT_VERSION)) throw newerFormat(format);
    const mayGetInfoOtherwise = !infoField(facts, 'run_id') && connection.infoFailed(infoWorks);
    if (mayGetInfoOtherwise) return this.beat(request);
    if (!wasQuiet || this.hasLetOthersLook) return reply;
    this.hasLetOthersLook = true;
    await sleep(systemClock, Math.min(LOOK_TIME, this.settings.storeTimeout / 8));
    return this.beat(request);
  }

  private async serverFacts(): Promise<string> {
    return this.run(SERVER_FACTS, [], [], { info: await this.connection.infoFromOutside(this.leasesKey) });
  }

  /** Runs a script whose grants or renewals count only once a replica has them. */
  private grant<T>(
    script: Script,
    keys: string[],
    args: Argument[],
    grantedAny: (reply: T) => boolean,
  ): Promise<T> {
    const { replicas, leasesKey } = this;
    if (!replicas?.needsConfirmation) return this.run(script, keys, args);
    const write = async (onSent: () => void) => {
      const reply = await this.run<T>(script, keys, args, { onSent });
      // On Cluster, a redirection takes the write to a node that WAIT was not sent to.
      if (this.connection.replicasFor(leasesKey) !== replicas) throw recovering();
      return reply;
    };
    return replicas.confirm(write, grantedAny, () => this.serverFacts());
  }

  /** Leases that are never released, as with `renew: false`, can expire faster than one page a heartbeat clears. */
  private async sweep(): Promise<void> {
    this.sweeping = true;
    let hasMore = true;
    while (hasMore) hasMore = Number(await this.run(SWEEP, [], []).catch(ignore)) === 1;
    this.sweeping = false;
  }

  private async scan<Item>(script: Script, keys: string[], onPage?: () => void): Promise<Item[]> {
    const pages: Item[][] = [];
    let cursor = '0';
    do {
      const [next, found] = await this.run<[string, Item[]]>(script, keys, [cursor]);
      pages.push(found);
      cursor = next;
      onPage?.();
    } while (cursor !== '0');
    return pages.flat();
  }
}

/** For a script that returns the positions at which it failed. */
const doneAny = (requests: unknown[]) => (failed: number[]) => failed.length < requests.length;

const leaseArguments = (requests: LeaseRequest[]): Argument[] => [
  requests.length,
  column(requests, ({ key }) => key) +
    column(requests, ({ owner }) => owner) +
    column(requests, ({ ttl }) => ttl),
];

export const renewalArguments = (requests: RecordRenewal[]): Argument[] => [
  requests.length,
  column(requests, ({ key }) => key),
  column(requests, ({ marker }) => marker),
  column(requests, ({ ttl }) => ttl),
];

/** True for each request, except at the positions that a script returned. */
function allBut(requests: unknown[], failed: number[] | null): boolean[] {
  const answers = requests.map(() => true);
  for (const index of failed ?? []) answers[index] = false;
  return answers;
}
