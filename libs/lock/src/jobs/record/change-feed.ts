import * as v from 'valibot';
import type { StoreClient } from '../../stores/client/store-client.js';
import { CHANGE_FEED_KEY } from '../../stores/lock-store.js';
import { type Clock, ignore } from '../../util/clock.js';
import { coalesce } from '../../util/coalesce.js';
import { parseJson } from './record-codec.js';
import { SharedRecord } from './shared-record.js';

const KEYS_KEPT = 64;
/** The log reaches further back than the record, so that a burst of changes does not make every job look changed. */
const ENTRIES_KEPT = 1000;
const KEYS_IN_ENTRY = 256;

/** Published when an instance stops running jobs, or begins to run handlers. No job has this key. */
export const FLEET_CHANGED = '';
/** Published by an instance that has restored stored schedules after the others read them all. Nor has any job this one. */
export const RESTORED_LATE = '\0';

/** `count` is of every change ever published, up to the last of `keys`. An entry of the log has the same shape. */
const schema = v.object({ count: v.number(), keys: v.array(v.string()) });
type Changes = v.InferOutput<typeof schema>;

/**
 * One small record that names the jobs changed by hand most recently. Instances look at it with each heartbeat, and a
 * notification sets one off, so a pause or a trigger reaches them all at once, however many jobs there are.
 */
export class ChangeFeed {
  private readonly record: SharedRecord<Changes>;
  /** How many changes this instance has been told of. */
  seenCount?: number;
  private latestVersion?: string;
  private seenVersion?: string;
  private reading = false;
  private readonly unsent = new Set<string>();
  /** One write at a time, so that they do not compete with each other. */
  private readonly flush = coalesce(() => this.send());

  constructor(
    private readonly store: StoreClient,
    clock: Clock,
  ) {
    this.record = new SharedRecord(store, clock, {
      key: CHANGE_FEED_KEY,
      schema,
      empty: { count: 0, keys: [] },
      keep: ENTRIES_KEPT,
    });
  }

  /** A heartbeat has shown a change that has not been read yet. */
  get isBehind(): boolean {
    return this.latestVersion !== this.seenVersion;
  }

  /** Never rejects. It is only a hint: without it, instances still find the change at the job's next tick. */
  publish(key: string): Promise<void> {
    return this.publishOrThrow(key).catch(ignore);
  }

  /** For a stored schedule, which has no next tick on an instance that has not heard of it. */
  publishOrThrow(key: string): Promise<void> {
    this.unsent.add(key);
    return this.flush();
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
    try {
      const feed = await this.record.read();
      const changed = await this.changedSince(this.seenCount, feed);
      this.seenVersion = version;
      this.seenCount = feed.count;
      return changed;
    } catch {
      return [];
    } finally {
      this.reading = false;
    }
  }

  private async send(): Promise<void> {
    const unsent = [...this.unsent];
    this.unsent.clear();
    for (let first = 0; first < unsent.length; first += KEYS_IN_ENTRY) {
      const added = unsent.slice(first, first + KEYS_IN_ENTRY);
      await this.record.update((before, log) => {
        const count = before.count + added.length;
        log.push(JSON.stringify({ count, keys: added }));
        return { count, keys: [...before.keys, ...added].slice(-KEYS_KEPT) };
      });
    }
    await this.store.announce();
  }

  private async changedSince(
    seenCount: number | undefined,
    { count, keys }: Changes,
  ): Promise<string[] | 'all'> {
    if (seenCount === undefined) return count > 0 ? 'all' : [];
    const unseen = count - seenCount;
    const wasReset = unseen < 0;
    if (wasReset) return 'all';
    if (unseen <= keys.length) return keys.slice(keys.length - unseen);
    // An entry can hold one key or many, so it reads further back only as far as it must.
    for (let limit = 16; ; limit *= 4) {
      const texts = await this.store.log({ key: CHANGE_FEED_KEY, limit });
      const changed = keysBetween(seenCount, count, texts);
      if (changed || texts.length < limit || limit >= ENTRIES_KEPT) return changed ?? 'all';
    }
  }
}

/** Undefined if the log lacks some, as it does those that version 0.1.0 published. */
function keysBetween(from: number, to: number, log: string[]): string[] | undefined {
  const entries = log.map(parseJson).filter((entry) => v.is(schema, entry));
  const byCount = new Map(entries.map(({ count, keys }) => [count, keys]));
  const changed: string[] = [];
  while (to - changed.length > from) {
    const keys = byCount.get(to - changed.length);
    if (!keys?.length) return undefined;
    changed.push(...keys);
  }
  return changed;
}
