import * as v from 'valibot';
import type { StoreClient } from '../../stores/client/store-client.js';
import { CHANGE_FEED_KEY } from '../../stores/lock-store.js';
import type { Clock } from '../../util/clock.js';
import { SharedRecord } from '../record/shared-record.js';

const place = v.object({ id: v.string(), key: v.string(), joinedAt: v.number() });

/** One instance, and the key of its record. */
export type Place = v.InferOutput<typeof place>;

/** The instances that have joined and not left, in order. Some may be dead. */
export class Roster {
  private readonly record: SharedRecord<{ instances: Place[] }>;

  constructor(
    private readonly store: StoreClient,
    clock: Clock,
  ) {
    const schema = v.object({ instances: v.array(place) });
    this.record = new SharedRecord(store, clock, {
      key: 'instances',
      schema,
      empty: { instances: [] },
      duringGrace: true,
    });
  }

  async read(): Promise<Place[]> {
    return (await this.record.read()).instances;
  }

  /** An instance that joins again keeps its key, unless another has been given it. */
  async join(id: string, formerKey?: string): Promise<Place> {
    const own = { id, key: '', joinedAt: Math.floor(this.store.timeOf(CHANGE_FEED_KEY).now()) };
    await this.record.update(({ instances }) => {
      const others = instances.filter((other) => other.id !== id);
      const taken = new Set(others.map(({ key }) => key));
      own.key = formerKey && !taken.has(formerKey) ? formerKey : this.firstFreeKey(taken);
      return { instances: [...others, own] };
    });
    return own;
  }

  /** Leaves those that have joined again since. */
  remove(places: Place[]): Promise<void> {
    const isGone = ({ id, joinedAt }: Place) =>
      places.some((gone) => gone.id === id && gone.joinedAt === joinedAt);
    return this.record.update(({ instances }) => ({ instances: instances.filter((one) => !isGone(one)) }));
  }

  /**
   * Keys are used again, because a quorum keeps a trace of every record that it ever had. They are in the change feed's
   * shard, because that is the one that an idle instance calls.
   */
  private firstFreeKey(taken: Set<string>): string {
    for (let number = 0; ; number++) {
      const key = `instance:${number}`;
      if (!taken.has(key) && this.store.inSameShard(key, CHANGE_FEED_KEY)) return key;
    }
  }
}
