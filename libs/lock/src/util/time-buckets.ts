import { Heap } from 'heap-js';

/** How many more times than buckets the heap may hold before it is built anew. */
const SPARE_TIMES = 64;

/** The entries that have one time. */
interface Bucket<Item> {
  at: number;
  entries: TimedEntry<Item>[];
}

/** An item's place in `TimeBuckets`. For speed with many leases, it knows where it is, so moving it needs no lookup. */
export class TimedEntry<Item> {
  bucket: Bucket<Item> | undefined = undefined;
  index = 0;

  constructor(readonly item: Item) {}
}

/** Items that each have a time, to be taken out earliest first. */
export class TimeBuckets<Item> {
  size = 0;
  private readonly buckets = new Map<number, Bucket<Item>>();
  /** The time of every bucket, and of some that have been emptied since. */
  private readonly times = new Heap<number>((a, b) => a - b);

  get items(): Item[] {
    return [...this.buckets.values()].flatMap(({ entries }) => entries.map(({ item }) => item));
  }

  /** Infinity if it is empty. */
  get firstAt(): number {
    while (this.times.length > 0 && !this.buckets.has(this.times.peek()!)) this.times.pop();
    return this.times.peek() ?? Infinity;
  }

  set(entry: TimedEntry<Item>, at: number): void {
    if (entry.bucket?.at === at) return;
    this.clear(entry);
    entry.bucket = this.buckets.get(at);
    entry.index = entry.bucket?.entries.length ?? 0;
    if (entry.bucket) entry.bucket.entries.push(entry);
    else entry.bucket = this.addBucket({ at, entries: [entry] });
    this.size++;
  }

  clear(entry: TimedEntry<Item>): void {
    const { bucket, index } = entry;
    if (!bucket) return;
    entry.bucket = undefined;
    this.size--;
    const last = bucket.entries.pop()!;
    if (last !== entry) {
      bucket.entries[index] = last;
      last.index = index;
    }
    if (bucket.entries.length === 0) this.buckets.delete(bucket.at);
  }

  /** Removes one of the earliest items. It must not be empty. */
  takeOne(): Item {
    const entry = this.buckets.get(this.firstAt)!.entries.at(-1)!;
    this.clear(entry);
    return entry.item;
  }

  /** Removes all the earliest items. It must not be empty. */
  takeBucket(): Item[] {
    const { at, entries } = this.buckets.get(this.firstAt)!;
    this.buckets.delete(at);
    this.size -= entries.length;
    for (const entry of entries) entry.bucket = undefined;
    return entries.map(({ item }) => item);
  }

  private addBucket(bucket: Bucket<Item>): Bucket<Item> {
    if (this.times.length > 2 * this.buckets.size + SPARE_TIMES) this.times.init([...this.buckets.keys()]);
    this.times.add(bucket.at);
    this.buckets.set(bucket.at, bucket);
    return bucket;
  }
}
