import { randomBytes } from 'node:crypto';
import { quote } from '../../util/text.js';
import { rejected } from '../client/failure.js';
import type { StoreDriver, StoreSnapshot, StoreWrite } from '../store-driver.js';

const salt = randomBytes(9).toString('base64url');
let counter = 0;

/** No two calls in any process give the same. */
export const uniqueId = (): string => salt + (counter++).toString(36);

/** One kind of row, whose values are JSON of the type `Value`. */
export class Table<Value> {
  private readonly keyPrefix: string;

  /** A prefix has no slash, so no two prefixes share a key. */
  constructor(prefix: string, name: string) {
    this.keyPrefix = `${prefix}/${name}/`;
  }

  keyOf(name: string): string {
    return this.keyPrefix + name;
  }

  get(view: View, name: string): Value | undefined {
    const row = view.rows.get(this.keyOf(name));
    return row && this.decode(row);
  }

  /** Later calls of `get` see the change. It is stored when the view's `writes` are sent. */
  set(view: View, name: string, value: Value, expiresAt: number | null = null): StoreWrite {
    const key = this.keyOf(name);
    const earlier = view.writes.get(key);
    const expected = earlier ? earlier.expected : (view.rows.get(key)?.version ?? null);
    const write = this.writeOf(name, expected, value, expiresAt);
    view.rows.set(key, write);
    view.writes.set(key, write);
    return write;
  }

  writeOf(name: string, expected: string | null, value: Value, expiresAt: number | null): StoreWrite {
    return {
      key: this.keyOf(name),
      expected,
      version: uniqueId(),
      value: JSON.stringify(value),
      expiresAt: expiresAt === null ? null : Math.ceil(expiresAt),
    };
  }

  /** What `pick` makes of each row, where that is not undefined. */
  async scan<Item>(
    driver: StoreDriver,
    pick: (name: string, value: () => Value) => Item | undefined,
    onPage?: () => void,
  ): Promise<Item[]> {
    const items: Item[] = [];
    for await (const page of driver.list(this.keyPrefix)) {
      for (const row of page) {
        const item = pick(row.key.slice(this.keyPrefix.length), () => this.decode(row));
        if (item !== undefined) items.push(item);
      }
      onPage?.();
    }
    return items;
  }

  private decode({ key, value }: { key: string; value: string }): Value {
    try {
      return JSON.parse(value) as Value;
    } catch {
      throw rejected(`the row ${quote(key)} is not JSON: delete it`);
    }
  }
}

/** The rows of one read, and the changes that have been decided on them. */
export class View {
  readonly now: number;
  readonly server?: string;
  readonly rows: Map<string, StoreSnapshot['rows'][number]>;
  readonly writes = new Map<string, StoreWrite>();

  constructor({ now, server, rows }: StoreSnapshot) {
    this.now = now;
    this.server = server;
    this.rows = new Map(rows.map((row) => [row.key, row]));
  }
}
