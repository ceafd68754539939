import * as v from 'valibot';
import { UnreadableRecordError } from '../../errors.js';
import { contended, recovering } from '../../stores/client/failure.js';
import type { StoreClient } from '../../stores/client/store-client.js';
import { SerialQueue } from '../../util/serial-queue.js';
import { parseJson } from './record-codec.js';

const MAX_TRIES = 50;

export interface SideFormat<Value> {
  /** The record's key is `<name>:<job>`. */
  name: string;
  schema: v.GenericSchema<Value>;
  empty: Value;
  /** Its writer already holds the job, so it may write while the store grants nothing new. */
  duringGrace?: boolean;
}

/** Deletes a record and its log, whatever it holds. False if there was none. */
export async function deleteRecord(store: StoreClient, key: string): Promise<boolean> {
  let { body } = await store.read(key);
  if (body === null) return false;
  while (body !== null) ({ body } = await store.swap({ key, expected: body, next: null, log: [], keep: 1 }));
  return true;
}

/**
 * Facts of one job that are kept apart from its record, because they are large or because version 0.1.0 would drop
 * them. It remembers what it saw last, and restores that if the store is reset.
 */
export class SideRecord<Value extends { rev: number }> {
  private decoded?: Value;
  private body: string | null = null;
  /** How many resets were known when it was seen. */
  private resets = 0;
  private readonly operations = new SerialQueue();

  constructor(
    private readonly job: string,
    private readonly store: StoreClient,
    private readonly format: SideFormat<Value>,
  ) {}

  /** As last seen. */
  get value(): Value {
    return (this.decoded ??= this.body === null ? this.format.empty : (JSON.parse(this.body) as Value));
  }

  get key(): string {
    return `${this.format.name}:${this.job}`;
  }

  read(): Promise<Value> {
    return this.serialized(async () => {
      this.adopt((await this.store.read(this.key)).body);
      return this.value;
    });
  }

  /** Applies `change` to the value as last seen, and again each time that another write got in between. */
  update(change: (value: Value) => Partial<Value>): Promise<void> {
    return this.serialized(async () => {
      for (let tries = 0; tries < MAX_TRIES; tries++) {
        // From the clock, so that a record that was lost and begun again is newer than any memory of the old one.
        const rev = Math.max(this.value.rev + 1, Math.floor(this.store.timeOf(this.key).now()));
        const next = JSON.stringify({ ...this.value, ...change(this.value), rev });
        const { swapped, body } = await this.swap(this.body, next, this.format.duringGrace);
        this.adopt(body);
        if (swapped) return;
      }
      throw contended();
    });
  }

  delete(): Promise<boolean> {
    return this.serialized(async () => {
      const existed = await deleteRecord(this.store, this.key);
      this.adopt(null);
      return existed;
    });
  }

  /** Leaves it if it has been written since it was last seen. */
  deleteIfUnchanged(): Promise<void> {
    const seen = this.body;
    return this.serialized(async () => this.adopt((await this.swap(seen, null)).body));
  }

  /** Saves memory by keeping only the text. */
  compact(): void {
    this.decoded = undefined;
  }

  restore(): Promise<void> {
    return this.serialized(async () => {});
  }

  private serialized<T>(work: () => Promise<T>): Promise<T> {
    return this.operations.run(() => (this.needsRestoring ? this.writeBack().then(work) : work()));
  }

  private get needsRestoring(): boolean {
    return this.body !== null && this.resets !== this.store.resetsOf(this.key);
  }

  /** Unless another instance has restored a newer one. */
  private async writeBack(): Promise<void> {
    const resets = this.store.resetsOf(this.key);
    // Written even if it seems to be there: one node of a quorum may lack it.
    let expected = this.body;
    for (;;) {
      const { swapped, body } = await this.swap(expected, this.body, true);
      if (swapped || this.decode(body).rev > this.value.rev) return this.remember(body, resets);
      expected = body;
    }
  }

  private swap(expected: string | null, next: string | null, duringGrace?: boolean) {
    const request = { key: this.key, expected, next, log: [], keep: 1 };
    return duringGrace ? this.store.swapDuringGrace(request) : this.store.swap(request);
  }

  private adopt(body: string | null): void {
    // An answer from a store that has just been reset must not replace the memory of what it lost.
    if (this.needsRestoring) throw recovering();
    this.remember(body, this.store.resetsOf(this.key));
  }

  private remember(body: string | null, resets: number): void {
    if (body !== this.body) this.decoded = this.decode(body);
    this.body = body;
    this.resets = resets;
  }

  private decode(body: string | null): Value {
    const { name, schema, empty } = this.format;
    if (body === null) return empty;
    const value = parseJson(body);
    if (v.is(schema, value)) return value;
    throw new UnreadableRecordError(this.job, `its ${name} record is wrong`);
  }
}
