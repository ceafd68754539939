import { type Cluster, Command, type Redis } from 'ioredis';
import { ignore } from '../../clock.js';
import { messageOf } from '../../errors.js';
import type { Script } from './script.js';

const REPLICA_TIMEOUT = 500;

export type Argument = string | number;

/** One ioredis client of the library's own, shared by the shards on it. */
export class RedisConnection {
  private connecting?: Promise<unknown>;
  private lastError?: unknown;
  private subscriber?: Redis;
  private waitForbidden = false;
  private closed = false;

  constructor(private readonly client: Redis | Cluster) {
    client.on('error', (error) => (this.lastError = error));
    client.on('ready', () => (this.lastError = undefined));
  }

  get isCluster(): boolean {
    return this.client.isCluster;
  }

  /** Resolves after the first attempt, however it went. */
  connect(): Promise<unknown> {
    return (this.connecting ??= this.client.connect().catch(ignore));
  }

  /** `args` is the script's keys, then the caller's epoch, the check flag and the rest. It is consumed. */
  run<T>(script: Script, keyCount: number, args: Argument[]): Promise<T> {
    if (this.client.status !== 'ready') return Promise.reject(this.lastError ?? new Error('not connected'));
    return (this.client.evalsha(script.sha, keyCount, args as string[]) as Promise<T>).catch(
      (error: unknown) => {
        if (!messageOf(error).startsWith('NOSCRIPT')) throw error;
        // A restart or a failover empties the script cache, so have the script check which server it is on.
        args[keyCount + 1] = 'check';
        return this.client.eval(script.lua, keyCount, args as string[]) as Promise<T>;
      },
    );
  }

  /** Runs `write`, and if it granted something, waits until a replica has it too. */
  async replicated<T>(key: string, write: () => Promise<T>, granted: (reply: T) => boolean): Promise<T> {
    const node = this.nodeFor(key);
    const socket = node?.stream;
    const reply = await write();
    if (this.waitForbidden || !granted(reply)) return reply;
    // WAIT covers only its own connection, and reports success on a fresh one.
    if (!node || node !== this.nodeFor(key) || node.stream !== socket) {
      throw new Error('the connection changed before a replica had the grant');
    }
    const replicas = await node.wait(1, REPLICA_TIMEOUT).catch((error: unknown) => {
      if (!/^(NOPERM|ERR unknown command|ERR .*not (allowed|supported))/i.test(messageOf(error))) throw error;
      this.waitForbidden = true;
    });
    if (replicas === 0 || node.stream !== socket) {
      throw new Error(`no replica acknowledged the grant within ${REPLICA_TIMEOUT} ms`);
    }
    return reply;
  }

  nodeFor(key: string): Redis | undefined {
    if (!this.isCluster) return this.client as Redis;
    const cluster = this.client as Cluster;
    const slot = new Command('get', [key], { keyPrefix: cluster.options.keyPrefix }).getSlot();
    const primary = cluster.slots[slot as number]?.[0];
    return cluster.nodes().find(({ options }) => `${options.host}:${options.port}` === primary);
  }

  /**
   * Call it again to reconnect. The shards share one channel, so one subscription serves them all. On Cluster it goes
   * to a single node, which hears every message: ioredis's own subscriber reconnects in a tight loop during an outage.
   */
  subscribe(channel: string, listener: (message: string) => void): void {
    const node = this.subscriber || this.closed ? undefined : this.nodeFor(channel);
    if (!node) return;
    const subscriber = (this.subscriber = node.duplicate({ lazyConnect: true, retryStrategy: null }));
    subscriber.on('error', ignore).on('end', () => (this.subscriber = undefined));
    subscriber.on('message', (_channel: string, message: string) => listener(message));
    // Denied by an ACL, waiters still poll.
    subscriber.on('ready', () => void subscriber.subscribe(channel).catch(ignore));
    subscriber.connect().catch(ignore);
  }

  /** Every shard calls this. */
  close(): void {
    if (this.closed) return;
    this.closed = true;
    this.client.disconnect();
    this.subscriber?.disconnect();
  }
}
