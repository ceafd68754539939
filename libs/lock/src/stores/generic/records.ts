import { ignore } from '../../util/clock.js';
import type { Answers, LogRequest, RecordRenewal, StoredRecord, SwapRequest } from '../lock-store.js';
import type { StoreDriver } from '../store-driver.js';
import type { Epoch } from './epoch.js';
import { LogPages } from './log-pages.js';
import { appended, fullPages, type Log, paged } from './log.js';
import type { RecordRow } from './record-row.js';
import { Renewals } from './renewals.js';
import { Table, uniqueId, type View } from './table.js';
import { refuseDuringGrace, type Updater } from './updater.js';

interface MadeSwap {
  request: SwapRequest;
  view: View;
  before?: RecordRow;
  after?: RecordRow;
}

export class Records {
  private readonly table: Table<RecordRow>;
  private readonly renewals: Renewals;
  private readonly pages: LogPages;
  /** The keys of records whose logs this client is moving to pages. */
  private readonly paging = new Set<string>();

  constructor(
    prefix: string,
    private readonly driver: StoreDriver,
    epoch: Epoch,
    private readonly updater: Updater,
  ) {
    this.table = new Table(prefix, 'record');
    this.renewals = new Renewals(prefix, { records: this.table, epoch, updater });
    this.pages = new LogPages(prefix, epoch, updater);
  }

  keyOf(key: string): string {
    return this.table.keyOf(key);
  }

  read(keys: string[]): Answers<StoredRecord> {
    return this.updater.run(keys, {
      keysOf: (key) => [this.keyOf(key), this.renewals.keyOf(key)],
      decide: (key, view) => this.describe(view, key, this.table.get(view, key)),
    });
  }

  async swap(requests: SwapRequest[], restoring: boolean): Answers<StoredRecord & { swapped: boolean }> {
    const decided = new Map<SwapRequest, MadeSwap>();
    const answers = await this.updater.run(requests, {
      keysOf: ({ key }) => [this.keyOf(key), this.renewals.keyOf(key)],
      check: restoring ? undefined : refuseDuringGrace,
      decide: (request, view) => {
        const before = this.table.get(view, request.key);
        const swapped = (before?.body ?? null) === request.expected;
        const after = swapped ? this.replace(view, request, before) : before;
        decided.set(request, { request, view, before, after });
        return { swapped, ...this.describe(view, request.key, after) };
      },
    });
    const made = requests.filter((_, index) => !(answers[index] instanceof Error) && answers[index].swapped);
    await this.followUp(made.map((request) => decided.get(request)!));
    return answers;
  }

  renew(requests: RecordRenewal[]): Answers<boolean> {
    return this.renewals.renew(requests);
  }

  async logs(requests: LogRequest[]): Answers<string[]> {
    const logs = await this.updater.run(requests, {
      keysOf: ({ key }) => [this.keyOf(key)],
      decide: ({ key, limit }, view) => ({ log: this.table.get(view, key)?.log, limit }),
    });
    const entries = await this.pages.read(logs.map((log) => (log instanceof Error ? { limit: 0 } : log)));
    return logs.map((log, index) => (log instanceof Error ? log : entries[index]));
  }

  keys(onPage?: () => void): Promise<string[]> {
    return this.table.scan(this.driver, (key, value) => (value().body ? key : undefined), onPage);
  }

  private replace(view: View, { key, next, ttl, log, keep }: SwapRequest, stored?: RecordRow): RecordRow {
    if (next === null) {
      if (stored?.body) this.table.set(view, key, {}, view.now);
      return {};
    }
    const countdown = ttl ? { id: uniqueId(), until: view.now + ttl } : stored?.countdown;
    const row = { ...stored, body: next, countdown, log: appended(stored?.log, log, keep) };
    this.table.set(view, key, row);
    return row;
  }

  private describe(view: View, key: string, row?: RecordRow): StoredRecord {
    const end = row?.countdown ? this.renewals.endOf(view, key, row.countdown) : 0;
    return { body: row?.body ?? null, expiresIn: Math.max(0, Math.ceil(end - view.now)) };
  }

  /** Never rejects, because the swaps are made. */
  private async followUp(swaps: MadeSwap[]): Promise<void> {
    const deleted: Log[] = [];
    const full = new Map<string, Log>();
    for (const { request, view, before, after: { body, countdown, log } = {} } of swaps) {
      const { key, ttl } = request;
      if (!body && before?.log) deleted.push(before.log);
      if (body && ttl) this.renewals.remember(view, key, body, countdown!);
      else this.renewals.noteBody(key, body ?? '');
      if (log && !this.paging.has(key) && fullPages(log).length > 0) full.set(key, log);
    }
    // Not awaited: the next swap moves what this does not.
    if (full.size > 0) this.moveToPages([...full]).catch(ignore);
    // Awaited: nothing else names these pages any more.
    await this.pages.drop(deleted).catch(ignore);
  }

  /** Keeps a record's row small. The pages are stored first, so that no entry is ever missing. */
  private async moveToPages(logs: [key: string, log: Log][]): Promise<void> {
    for (const [key] of logs) this.paging.add(key);
    try {
      const spans = await this.pages.store(logs.map(([, log]) => log));
      const moves = logs.map(([key, log], index) => ({ key, log, ...spans[index] }));
      const wasDeleted = await this.updater.run(moves, {
        keysOf: ({ key }) => [this.keyOf(key)],
        decide: ({ key, log, firstPage, endPage }, view) => {
          const row = this.table.get(view, key);
          if (row?.log?.id !== log.id) return true;
          this.table.set(view, key, { ...row, log: paged(row.log, firstPage, endPage) });
          return false;
        },
      });
      await this.pages.drop(moves.filter((_, index) => wasDeleted[index] === true).map(({ log }) => log));
    } finally {
      for (const [key] of logs) this.paging.delete(key);
    }
  }
}
