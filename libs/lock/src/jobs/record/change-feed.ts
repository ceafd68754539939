import * as v from 'valibot';
import type { StoreClient } from '../../stores/client/store-client.js';
import { CHANGE_FEED_KEY } from '../../stores/lock-store.js';
import { type Clock, ignore } from '../../util/clock.js';
import { SharedRecord } from './shared-record.js';

const KEYS_KEPT = 64;

/** Published when an instance stops running jobs. No job has this key. */
export const FLEET_CHANGED = '';

/** `count` is of every change ever published. */
const schema = v.object({ count: v.number(), keys: v.array(v.string()) });

/**
 * One small record that names the jobs changed by hand most recently. Instances look at it with each heartbeat, and a
 * notification sets one off, so a pause or a trigger reaches them all at once, however many jobs there are.
 */
export class ChangeFeed {
  private readonly record: SharedRecord<v.InferOutput<typeof schema>>;
  /** How many changes this instance has been told of. */
  seenCount?: number;
  private latestVersion?: string;
  private seenVersion?: string;
  private reading = false;

  constructor(
    private readonly store: StoreClient,
    clock: Clock,
  ) {
    this.record = new SharedRecord(store, clock, {
      key: CHANGE_FEED_KEY,
      schema,
      empty: { count: 0, keys: [] },
    });
  }

  /** A heartbeat has shown a change that has not been read yet. */
  get isBehind(): boolean {
    return this.latestVersion !== this.seenVersion;
  }

  /** Never rejects. It is only a hint: without it, instances still find the change at the job's next tick. */
  publish(key: string): Promise<void> {
    return this.record
      .update(({ count, keys }) => ({ count: count + 1, keys: [...keys, key].slice(-KEYS_KEPT) }))
      .then(() => this.store.announce())
      .catch(ignore);
  }

  /** Whether the job is among those changed after the first `count` changes. */
  async names(job: string, count = 0): Promise<boolean> {
    const feed = await this.record.read();
    return feed.count > count && feed.keys.slice(count - feed.count).includes(job);
  }

  /** The jobs changed since the last call, or `all` if they cannot be named. `version` is the heartbeat's. Never rejects. */
  async poll(version?: string): Promise<string[] | 'all'> {
    this.latestVersion = version;
    if (this.reading || (version !== undefined && !this.isBehind)) return [];
    this.reading = true;
    const feed = await this.record.read().catch(ignore);
    this.reading = false;
    if (!feed) return [];
    this.seenVersion = version;

    const { count, keys } = feed;
    const seenBefore = this.seenCount;
    this.seenCount = count;
    if (seenBefore === undefined) return count > 0 ? 'all' : [];
    const unseen = count - seenBefore;
    const wasReset = unseen < 0;
    return wasReset || unseen > keys.length ? 'all' : keys.slice(keys.length - unseen);
  }
}
