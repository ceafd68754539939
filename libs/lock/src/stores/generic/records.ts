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
    const logs = new Map<SwapRequest, Log | undefined>();
    const answers = await this.updater.run(requests, {
      keysOf: ({ key }) => [this.keyOf(key), this.renewals.keyOf(key)],
      check: restoring ? undefined : refuseDuringGrace,
      decide: (request, view) => {
        const stored = this.table.get(view, request.key);
        const swapped = (stored?.body ?? null) === request.expected;
        const row = swapped ? this.replace(view, request, stored) : stored;
        logs.set(request, row?.log ?? stored?.log);
        return { swapped, ...this.describe(view, request.key, row) };
      },
    });
    const made = requests.filter((_, index) => !(answers[index] instanceof Error) && answers[index].swapped);
    // Not awaited: the swaps are made, and the next one moves what this has not.
    this.tidyLogs(made.map((request) => ({ ...request, log: logs.get(request) }))).catch(ignore);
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
    if (ttl) this.renewals.remember(view, key, next, countdown!);
    else this.renewals.noteBody(key, next);
    return row;
  }

  private describe(view: View, key: string, row?: RecordRow): StoredRecord {
    const end = row?.countdown ? this.renewals.endOf(view, key, row.countdown) : 0;
    return { body: row?.body ?? null, expiresIn: Math.max(0, Math.ceil(end - view.now)) };
  }

  /** Drops the logs of deleted records, and moves full tails to pages, so that a record's row stays small. */
  private async tidyLogs(swaps: { key: string; next: string | null; log?: Log }[]): Promise<void> {
    const deleted = swaps.flatMap(({ next, log }) => (next === null && log ? [log] : []));
    const full = new Map<string, Log>();
    for (const { key, next, log } of swaps) {
      if (next !== null && log && !this.paging.has(key) && fullPages(log).length > 0) full.set(key, log);
    }
    for (const key of full.keys()) this.paging.add(key);
    try {
      if (full.size > 0) deleted.push(...(await this.moveToPages([...full])));
    } finally {
      for (const key of full.keys()) this.paging.delete(key);
      await this.pages.drop(deleted);
    }
  }

  /** Pages first, so that no entry is ever missing. Gives the logs whose records were deleted meanwhile. */
  private async moveToPages(logs: [key: string, log: Log][]): Promise<Log[]> {
    const spans = await this.pages.store(logs.map(([, log]) => log));
    const moves = logs.map(([key, log], index) => ({ key, log, ...spans[index] }));
    const isGone = await this.updater.run(moves, {
      keysOf: ({ key }) => [this.keyOf(key)],
      decide: ({ key, log, firstPage, endPage }, view) => {
        const row = this.table.get(view, key);
        if (row?.log?.id !== log.id) return true;
        this.table.set(view, key, { ...row, log: paged(row.log, firstPage, endPage) });
        return false;
      },
    });
    return moves.filter((_, index) => isGone[index] === true).map(({ log }) => log);
  }
}
