import { Logger } from '@nestjs/common';
import { ignore, within } from '../clock.js';
import type { Settings } from '../config/settings.js';
import { describeTarget } from '../config/store-url.js';
import type { Finding, HeldLease } from './lock-store.js';
import { openShards } from './open-shards.js';
import { StoreLink } from './store-link.js';

export interface StoreStatus {
  store: string;
  state: 'up' | 'recovering' | 'down';
  error?: string;
  /** Of the last heartbeat, in milliseconds. */
  latency: number;
  /** This instance's clock minus the store's, in milliseconds. */
  clockOffset: number;
}

/** The store as a set of independent shards: eight on Cluster, otherwise one. */
export class Stores {
  readonly name: string;
  private readonly logger = new Logger('LockModule');
  private closing?: Promise<void>;

  private constructor(
    readonly links: StoreLink[],
    private readonly settings: Settings,
  ) {
    const { target, redis, pool, memoryByDefault } = settings;
    this.name = target
      ? describeTarget(target)
      : `the app's ${redis ? 'Redis client' : pool ? 'pool' : 'store'}`;
    if (memoryByDefault) {
      this.logger.log('LOCK_URL is not set: locks and jobs are exclusive within this process only (memory:)');
    }
    const down = () => links.filter((link) => link.outage).length;
    for (const link of links) {
      link.on('down', (error) => down() === 1 && this.logger.warn(`${error.message} [${this.name}]`));
      link.on('up', () => down() === 0 && this.logger.log(`The lock store is back [${this.name}]`));
      link.on('forgot', () =>
        this.logger.warn(
          `The lock store restarted or lost data; it grants nothing for up to 2 s while instances put back what they know [${this.name}]`,
        ),
      );
    }
  }

  static async open(settings: Settings): Promise<Stores> {
    const shards = await openShards(settings);
    return new Stores(
      shards.map((store) => new StoreLink(store, settings.clock, settings.storeTimeout)),
      settings,
    );
  }

  /** FNV-1a over UTF-16 code units. Part of the stored format. */
  linkFor(key: string): StoreLink {
    if (this.links.length === 1) return this.links[0];
    let hash = 0x811c9dc5;
    for (let index = 0; index < key.length; index++) {
      hash = Math.imul(hash ^ key.charCodeAt(index), 0x01000193);
    }
    return this.links[((hash ^ (hash >>> 16)) >>> 0) % this.links.length];
  }

  async start(): Promise<void> {
    await Promise.all(this.links.map((link) => link.start()));
    for (const { misconfigured } of this.links) if (misconfigured) throw misconfigured;
  }

  /** The live leases among `keys`, or all of them. */
  async leases(keys?: string[]): Promise<HeldLease[]> {
    const found = this.links.map(async (link) => {
      const own = keys?.filter((key) => this.linkFor(key) === link);
      return own?.length === 0 ? [] : link.call(() => link.store.leases(own));
    });
    return (await Promise.all(found)).flat();
  }

  status(): StoreStatus {
    const error = this.links.find((link) => link.outage)?.outage?.message;
    return {
      store: this.name,
      state: error ? 'down' : this.links.some((link) => link.inGrace) ? 'recovering' : 'up',
      error,
      latency: Math.max(...this.links.map((link) => link.latency)),
      clockOffset: this.settings.clock.wall() - this.links[0].time.now(),
    };
  }

  async diagnose(): Promise<Finding[]> {
    const findings = await Promise.all(
      this.links.map((link) => link.call(async () => (await link.store.diagnose?.()) ?? [])),
    );
    // Shards on one node find the same things.
    return [...new Map(findings.flat().map((finding) => [finding.check, finding])).values()];
  }

  close(): Promise<void> {
    const { clock, storeTimeout, store } = this.settings;
    const closeAll = (close: (link: StoreLink) => Promise<void>) =>
      Promise.all(this.links.map(close)).then(ignore, ignore);
    return (this.closing ??= closeAll((link) => link.close()).then(() =>
      store
        ? undefined
        : within(
            clock,
            storeTimeout,
            closeAll((link) => link.store.close()),
            ignore,
          ),
    ));
  }
}
