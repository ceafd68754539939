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
import * as scripts from './scripts.js';

type Stamped = [expiresIn: number, value: string];

/** One argument costs both sides far less than many. A TTL stays text, so that Lua need not format it. */
function ownersAndTtls(requests: LeaseRequest[]): string {
  const asks: string[] = [];
  for (const { owner, ttl } of requests) asks.push(owner, `${ttl}`);
  return JSON.stringify(asks);
}

/** One shard on one Redis primary. Every key carries the shard's hash tag, so a script may touch any of them. */
export class RedisStore implements LockStore {
  /** The server's run id, where INFO is allowed. */
  server = '';
  protected readonly base: string;
  protected readonly records: string;
  private readonly meta: string;
  private readonly held: string;
  private readonly waiting: string;
  private readonly channel: string;
  private epoch = '';
  private wake?: (waiterId: string) => void;
  protected hasReplicas = false;

  constructor(
    private readonly connection: RedisConnection,
    prefix: string,
    tag = 0,
  ) {
    this.base = `${prefix}:{${tag}}:`;
    this.meta = `${this.base}meta`;
    this.held = `${this.base}held`;
    this.waiting = `${this.base}waiting`;
    this.records = `${this.base}records`;
    this.channel = `${prefix}:wake`;
  }

  async heartbeat() {
    await this.connection.connect();
    const [format, micros, epoch, grace, replicas, server] = await this.connection.run<
      [string, number, string, number, number, string]
    >(scripts.HEARTBEAT, 3, [this.meta, this.held, this.waiting, this.epoch, 'check']);
    if (format !== String(FORMAT_VERSION)) throw newerFormat(format);
    this.epoch = epoch;
    this.server = server;
    if (this.wake) this.onWake(this.wake);
    this.hasReplicas = replicas > 0;
    return { now: micros / 1000, epoch, grace };
  }

  async acquire(requests: AcquireRequest[]) {
    const waiters =
      requests.some(({ waiter }) => waiter) &&
      requests.map(({ waiter }) => (waiter ? [waiter.id, waiter.ticket] : false));
    const keys = this.lockKeys([this.held, this.waiting], requests);
    const args = [waiters ? JSON.stringify(waiters) : '', ownersAndTtls(requests)];
    const [base, ...refusals] = await this.grant<[number, ...[number, string, number][]]>(
      scripts.ACQUIRE,
      keys,
      args,
      (reply) => reply.length <= requests.length,
    );
    const answers = requests.map((_, index): number | Refusal => base + index + 1);
    for (const [index, owner, expiresIn] of refusals) answers[index] = { owner: owner || null, expiresIn };
    return answers;
  }

  renew(requests: LeaseRequest[]) {
    return this.forOwners(scripts.RENEW, [this.held], [ownersAndTtls(requests)], requests);
  }

  release(requests: Omit<LeaseRequest, 'ttl'>[]) {
    const args = [this.channel, JSON.stringify(requests.map(({ owner }) => owner))];
    return this.forOwners(scripts.RELEASE, [this.held, this.waiting], args, requests);
  }

  async leases(keys?: string[]) {
    // The fields are whole key names, with the client's own keyPrefix.
    keys ??= await this.scan(this.held, (field, hash) => field.slice(hash.length - 'held'.length));
    const leases: HeldLease[] = [];
    for (let start = 0; start < keys.length; start += 8 * MAX_BATCH) {
      const page = keys.slice(start, start + 8 * MAX_BATCH);
      const values = await this.run<Stamped[]>(
        scripts.READ,
        [this.held, ...page.map((key) => this.base + key)],
        [],
      );
      values.forEach(
        ([expiresIn, owner], index) => expiresIn > 0 && leases.push({ key: page[index], owner, expiresIn }),
      );
    }
    return leases;
  }

  async raiseTokens(floor: number) {
    await this.run(scripts.RAISE_TOKENS, [], [floor]);
  }

  onWake(listener: (waiterId: string) => void): void {
    this.wake = listener;
    this.connection.subscribe(this.channel, listener);
  }

  async read(keys: string[]) {
    const values = await this.run<Stamped[]>(scripts.READ, [this.records], keys);
    return values.map(([expiresIn, body]) => ({ body: body || null, expiresIn }));
  }

  async swap(requests: SwapRequest[], restoring: boolean) {
    const args: Argument[] = [restoring ? 'restoring' : ''];
    for (const { key, expected, next, ttl, log, keep } of requests) {
      args.push(key, expected ?? '', next ?? '', ttl ?? '', log.length ? JSON.stringify(log) : '', keep);
    }
    const claims = (reply: (number | Stamped)[]) =>
      !restoring && reply.some((answer, index) => typeof answer === 'number' && requests[index].ttl);
    const reply = await this.grant(
      scripts.SWAP,
      [this.records, ...requests.map(({ key }) => this.logKey(key))],
      args,
      claims,
    );
    return reply.map((answer, index) =>
      typeof answer === 'number'
        ? { swapped: true, body: requests[index].next, expiresIn: answer }
        : { swapped: false, body: answer[1] || null, expiresIn: answer[0] },
    );
  }

  logs(requests: { key: string; limit: number }[]) {
    return this.run<string[][]>(
      scripts.LOGS,
      requests.map(({ key }) => this.logKey(key)),
      requests.map(({ limit }) => limit),
    );
  }

  recordKeys() {
    return this.scan(this.records, (field) => field);
  }

  diagnose() {
    return diagnoseRedis(this.connection.nodeFor(this.meta));
  }

  async close() {
    this.connection.close();
  }

  protected logKey(key: string): string {
    return `${this.base}log:${key}`;
  }

  protected run<T>(script: scripts.Script, keys: string[], args: Argument[]): Promise<T> {
    return this.connection
      .run<T>(script, keys.length + 1, [this.meta, ...keys, this.epoch, '', ...args])
      .catch((error: unknown) => {
        throw messageOf(error).includes('RECOVERING') ? recovering() : error;
      });
  }

  private grant<T>(
    script: scripts.Script,
    keys: string[],
    args: Argument[],
    granted: (reply: T) => boolean,
  ): Promise<T> {
    const write = () => this.run<T>(script, keys, args);
    return this.hasReplicas ? this.connection.replicated(this.meta, write, granted) : write();
  }

  private async forOwners(
    script: scripts.Script,
    keys: string[],
    args: Argument[],
    requests: { key: string }[],
  ) {
    const failed = await this.run<number[]>(script, this.lockKeys(keys, requests), args);
    const answers = requests.map(() => true);
    for (const index of failed) answers[index] = false;
    return answers;
  }

  private lockKeys(keys: string[], requests: { key: string }[]): string[] {
    for (const { key } of requests) keys.push(this.base + key);
    return keys;
  }

  private async scan(hash: string, toKey: (field: string, hash: string) => string): Promise<string[]> {
    const keys = new Set<string>();
    let cursor = '0';
    do {
      const [next, name, fields] = await this.run<[string, string, string[]]>(scripts.SCAN, [hash], [cursor]);
      for (const field of fields) keys.add(toKey(field, name));
      cursor = next;
    } while (cursor !== '0');
    return [...keys];
  }
}
