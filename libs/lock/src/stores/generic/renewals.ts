import type { Answers, RecordRenewal } from '../lock-store.js';
import type { StoreWrite } from '../store-driver.js';
import type { Epoch } from './epoch.js';
import type { Countdown, RecordRow } from './record-row.js';
import { Table, type View } from './table.js';
import type { Updater } from './updater.js';

const MAX_REMEMBERED = 10_000;

/** Renewals of records' countdowns. They have a row apart from the record, so that others' swaps cannot delay them. */
export class Renewals {
  private readonly table: Table<Countdown>;
  /** Countdowns that this client has started or renewed, each with its record's body and its renewal's version. */
  private readonly own = new Map<string, Countdown & { body: string; version: string | null }>();

  constructor(
    prefix: string,
    private readonly parts: { records: Table<RecordRow>; epoch: Epoch; updater: Updater },
  ) {
    this.table = new Table(prefix, 'renewal');
  }

  keyOf(key: string): string {
    return this.table.keyOf(key);
  }

  endOf(view: View, key: string, countdown: Countdown): number {
    const renewal = this.table.get(view, key);
    return renewal?.id === countdown.id ? renewal.until : countdown.until;
  }

  remember(view: View, key: string, body: string, countdown: Countdown): void {
    if (this.own.size >= MAX_REMEMBERED) this.own.clear();
    this.own.set(key, { ...countdown, body, version: view.rows.get(this.keyOf(key))?.version ?? null });
  }

  noteBody(key: string, body: string): void {
    const known = this.own.get(key);
    if (known) known.body = body;
  }

  async renew(requests: RecordRenewal[]): Answers<boolean> {
    const renewed = await this.renewOwn(requests);
    const others = await this.renewStored(requests.filter((request) => !renewed.has(request)));
    return requests.map((request) => renewed.has(request) || others.shift()!);
  }

  private renewStored(requests: RecordRenewal[]): Answers<boolean> {
    const { records, updater } = this.parts;
    return updater.run(requests, {
      keysOf: ({ key }) => [this.keyOf(key), records.keyOf(key)],
      decide: ({ key, marker, ttl }, view) => {
        const { countdown, body } = records.get(view, key) ?? {};
        if (!countdown || !body?.includes(marker)) return false;
        const renewal = {
          id: countdown.id,
          until: Math.max(this.endOf(view, key, countdown), view.now + ttl),
        };
        this.table.set(view, key, renewal, renewal.until);
        this.remember(view, key, body, renewal);
        return true;
      },
    });
  }

  /**
   * Writes and reads at once, because a body that blocks the event loop makes each round trip cost a whole block. A
   * write for a countdown that has been replaced has no effect.
   */
  private async renewOwn(requests: RecordRenewal[]): Promise<Set<RecordRenewal>> {
    const { records, epoch, updater } = this.parts;
    const now = epoch.estimate()?.latest ?? Infinity;
    const writes = new Map<string, StoreWrite>();
    const tried = requests.flatMap((request) => {
      const { key, marker, ttl } = request;
      const known = this.own.get(key);
      if (!known?.body.includes(marker) || known.until <= now || writes.has(key)) return [];
      const renewal = { id: known.id, until: Math.max(known.until, now + ttl) };
      const write = this.table.writeOf(key, known.version, renewal, renewal.until);
      writes.set(key, write);
      this.own.set(key, { ...known, ...renewal, version: write.version });
      return { request, id: known.id };
    });
    if (tried.length === 0) return new Set();

    const [overtaken, view] = await Promise.all([
      updater.write([...writes.values()]),
      epoch.read([...writes.keys()].map((key) => records.keyOf(key))),
    ]);
    const renewed = new Set<RecordRenewal>();
    for (const { request, id } of tried) {
      const { countdown, body } = records.get(view, request.key) ?? {};
      const isStillHeld = countdown?.id === id && body?.includes(request.marker);
      if (isStillHeld && !overtaken.has(this.keyOf(request.key))) renewed.add(request);
      else this.own.delete(request.key);
    }
    return renewed;
  }
}
