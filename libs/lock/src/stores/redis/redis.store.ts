import { ignore } from '../../clock.js';
import type { Settings } from '../../config/settings.js';
import { messageOf } from '../../errors.js';
import { MAX_BATCH } from '../batcher.js';
import {
  type AcquireRequest,
  FORMAT_VERSION,
  type HeldLease,
  type LeaseRequest,
  type LockStore,
  newerFormat,
  recovering,
  type Refusal,
  type SwapRequest,
} from '../lock-store.js';
import { diagnoseRedis } from './diagnose-redis.js';
import type { Argument, RedisConnection } from './redis-connection.js';
import { ACQUIRE, HOLDERS, RELEASE, RENEW, SWEEP } from './lease-scripts.js';
import { LOGS, READ, SWAP } from './record-scripts.js';
import type { Script } from './script.js';
import { HEARTBEAT, RAISE_TOKENS, SCAN } from './shard-scripts.js';

type Stamped = [expiresIn: number, value: string];

type Holder = [index: number, owner: string, expiresIn: number];

/** No key or owner contains NUL. */
function columns(requests: (Omit<LeaseRequest, 'ttl'> & { ttl?: number })[], withTtls: boolean): Argument[] {
  let [keys, owners, ttls] = ['', '', ''];
  for (const { key, owner, ttl } of requests) {
    keys += `${key}\0`;
    owners += `${owner}\0`;
    if (withTtls) ttls += `${ttl}\0`;
  }
  return [requests.length, keys + owners + ttls];
}

/** One shard on one Redis primary. Every key carries the shard's hash tag, so a script may touch any of them. */
export class RedisStore implements LockStore {
  /** The server's run id, where INFO is allowed. */
  server = '';
  protected readonly base: string;
  protected readonly records: string;
  private readonly hash: string;
  private readonly channels: string;
  private readonly ownChannel: string;
  private epoch = '';
  private wake?: (waiterId: string) => void;
  private sweeping = false;
  protected hasReplicas = false;

  constructor(
    private readonly connection: RedisConnection,
    { prefix, instanceId }: Pick<Settings, 'prefix' | 'instanceId'>,
    tag = 0,
  ) {
    this.base = `${prefix}:{${tag}}:`;
    this.hash = `${this.base}leases`;
    this.records = `${this.base}records`;
    this.channels = `${prefix}:wake:`;
    this.ownChannel = this.channels + instanceId;
  }

  async heartbeat() {
    await this.connection.connect();
    const [format, micros, epoch, grace, replicas, server] = await this.connection.run<
      [string, number, string, number, number, string]
    >(HEARTBEAT, 1, [this.hash, this.epoch, 'check']);
    if (format !== String(FORMAT_VERSION)) throw newerFormat(format);
    this.epoch = epoch;
    this.server = server;
    if (this.wake) this.onWake(this.wake);
    this.hasReplicas = replicas > 0;
    if (!this.sweeping) void this.sweep();
    return { now: micros / 1000, epoch, grace };
  }

  async acquire(requests: AcquireRequest[]) {
    const args = columns(requests, true);
    if (requests.some(({ waiter }) => waiter)) {
      for (const { waiter } of requests) args.push(waiter ? `${waiter.ticket} ${waiter.id}` : '');
    }
    const reply = await this.grant<number | [number, ...Holder[]]>(
      ACQUIRE,
      [],
      args,
      (answer) => typeof answer === 'number' || answer.length <= requests.length,
    );
    const [base, ...refusals] = typeof reply === 'number' ? [reply] : reply;
    const answers = requests.map((_, index): number | Refusal => base + index + 1);
    for (const [index, owner, expiresIn] of refusals) answers[index] = { owner: owner || null, expiresIn };
    return answers;
  }

  renew(requests: LeaseRequest[]) {
    return this.forOwners(RENEW, columns(requests, true), requests);
  }

  release(requests: Omit<LeaseRequest, 'ttl'>[]) {
    return this.forOwners(RELEASE, [...columns(requests, false), this.channels], requests);
  }

  async leases(keys?: string[]) {
    keys ??= await this.scan(this.hash);
    const leases: HeldLease[] = [];
    for (let start = 0; start < keys.length; start += 4 * MAX_BATCH) {
      const page = keys.slice(start, start + 4 * MAX_BATCH);
      for (const [index, owner, expiresIn] of await this.run<Holder[]>(HOLDERS, [], page)) {
        leases.push({ key: page[index], owner, expiresIn });
      }
    }
    return leases;
  }

  async raiseTokens(floor: number) {
    await this.run(RAISE_TOKENS, [], [floor]);
  }

  onWake(listener: (waiterId: string) => void): void {
    this.wake = listener;
    this.connection.subscribe(this.ownChannel, listener);
  }

  async read(keys: string[]) {
    const values = await this.run<Stamped[]>(READ, [this.records], keys);
    return values.map(([expiresIn, body]) => ({ body: body || null, expiresIn }));
  }

  async swap(requests: SwapRequest[], restoring: boolean) {
    const [keys, entries] = [[this.records], [] as string[]];
    let [names, before, after, ttls, counts, keeps] = ['', '', '', '', '', ''];
    for (const { key, expected, next, ttl, log, keep } of requests) {
      names += `${key}\0`;
      before += `${expected ?? ''}\0`;
      after += `${next ?? ''}\0`;
      ttls += `${ttl ?? ''}\0`;
      counts += `${log.length}\0`;
      keeps += `${keep}\0`;
      if (log.length || !next) keys.push(this.logKey(key));
      entries.push(...log);
    }
    const table = names + before + after + ttls + counts + keeps;
    const args = [requests.length, table, restoring ? 'restoring' : '', ...entries];
    const claims = (reply: (number | Stamped)[]) =>
      !restoring && reply.some((answer, index) => typeof answer === 'number' && requests[index].ttl);
    const reply = await this.grant(SWAP, keys, args, claims);
    return reply.map((answer, index) =>
      typeof answer === 'number'
        ? { swapped: true, body: requests[index].next, expiresIn: answer }
        : { swapped: false, body: answer[1] || null, expiresIn: answer[0] },
    );
  }

  logs(requests: { key: string; limit: number }[]) {
    return this.run<string[][]>(
      LOGS,
      requests.map(({ key }) => this.logKey(key)),
      requests.map(({ limit }) => limit),
    );
  }

  recordKeys() {
    return this.scan(this.records);
  }

  diagnose() {
    return diagnoseRedis(this.connection.nodeFor(this.hash));
  }

  async close() {
    this.connection.close();
  }

  protected logKey(key: string): string {
    return `${this.base}log:${key}`;
  }

  protected run<T>(script: Script, keys: string[], args: Argument[]): Promise<T> {
    return this.connection
      .run<T>(script, keys.length + 1, [this.hash, ...keys, this.epoch, '', ...args])
      .catch((error: unknown) => {
        throw messageOf(error).includes('RECOVERING') ? recovering() : error;
      });
  }

  private grant<T>(
    script: Script,
    keys: string[],
    args: Argument[],
    granted: (reply: T) => boolean,
  ): Promise<T> {
    const write = () => this.run<T>(script, keys, args);
    return this.hasReplicas ? this.connection.replicated(this.hash, write, granted) : write();
  }

  private async forOwners(script: Script, args: Argument[], requests: unknown[]) {
    const failed = await this.run<number[] | null>(script, [], args);
    const answers = requests.map(() => true);
    for (const index of failed ?? []) answers[index] = false;
    return answers;
  }

  /** Leases that are never released, as with `renew: false`, can expire faster than one sample a heartbeat clears. */
  private async sweep(): Promise<void> {
    this.sweeping = true;
    while (await this.run(SWEEP, [], []).catch(ignore));
    this.sweeping = false;
  }

  private async scan(hash: string): Promise<string[]> {
    const names = new Set<string>();
    let cursor = '0';
    do {
      const [next, found] = await this.run<[string, string[]]>(SCAN, [hash], [cursor]);
      for (const name of found) names.add(name);
      cursor = next;
    } while (cursor !== '0');
    return [...names];
  }
}
