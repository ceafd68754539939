import { Logger } from '@nestjs/common';
import * as v from 'valibot';
import { Batcher } from '../../stores/client/batcher.js';
import { contended } from '../../stores/client/failure.js';
import type { StoreClient } from '../../stores/client/store-client.js';
import type { SwapRequest } from '../../stores/lock-store.js';
import type { Clock } from '../../util/clock.js';
import { quote } from '../../util/text.js';
import { parseJson } from './record-codec.js';

const MAX_TRIES = 50;

const logger = new Logger('ExclusiveCron');

/** Gives the next value. What it adds to `log` is appended in the same write. */
type Change<Value> = (value: Value, log: string[]) => Value;

/** A small record that belongs to no one job. If it cannot be read it counts as empty, and the next write replaces it. */
export class SharedRecord<Value extends object> {
  /** The changes of one turn are one write, so that they do not compete with each other. */
  private readonly changes: Batcher<Change<Value>, void>;
  private reportedBody?: string;

  constructor(
    private readonly store: StoreClient,
    clock: Clock,
    private readonly format: {
      key: string;
      schema: v.GenericSchema<Value>;
      empty: Value;
      duringGrace?: boolean;
      /** How many entries its log keeps. */
      keep?: number;
    },
  ) {
    this.changes = new Batcher(clock, (changes) => this.write(changes));
  }

  async read(): Promise<Value> {
    return this.decode((await this.store.read(this.format.key)).body);
  }

  update(change: Change<Value>): Promise<void> {
    return this.changes.add(change);
  }

  private async write(changes: Change<Value>[]): Promise<void[]> {
    const { key, duringGrace, keep = 1 } = this.format;
    let expected: string | null = null;
    for (let tries = 0; tries < MAX_TRIES; tries++) {
      const before = this.decode(expected);
      const log: string[] = [];
      const next = JSON.stringify(
        changes.reduce((value, change) => ({ ...value, ...change(value, log) }), before),
      );
      const request: SwapRequest = { key, expected, next, log, keep };
      const { swapped, body } = await (duringGrace
        ? this.store.swapDuringGrace(request)
        : this.store.swap(request));
      if (swapped) return changes.map(() => undefined);
      expected = body;
    }
    throw contended();
  }

  private decode(body: string | null): Value {
    const { key, schema, empty } = this.format;
    if (body === null) return empty;
    const value = parseJson(body);
    if (v.is(schema, value)) return value;
    if (body !== this.reportedBody) {
      logger.error(`The record ${quote(key)} cannot be read, and counts as empty`);
    }
    this.reportedBody = body;
    return empty;
  }
}
