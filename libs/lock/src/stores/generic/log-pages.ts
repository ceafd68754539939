import type { StoreWrite } from '../store-driver.js';
import type { Epoch } from './epoch.js';
import { inCalls } from './in-calls.js';
import { fullPages, type Log, nextPage, pagesOfLast } from './log.js';
import { Table } from './table.js';
import type { Updater } from './updater.js';

const range = (from: number, to: number) => Array.from({ length: to - from }, (_, index) => from + index);
const nameOf = ({ id }: Log, page: number) => `${id}/${page}`;

/** The stored pages of logs. A page's version is its name, so that it can be dropped without a read. */
export class LogPages {
  private readonly table: Table<string[]>;

  constructor(
    prefix: string,
    private readonly epoch: Epoch,
    private readonly updater: Updater,
  ) {
    this.table = new Table(prefix, 'log');
  }

  /** The last `limit` entries of each log. */
  async read(requests: { log?: Log; limit: number }[]): Promise<string[][]> {
    const namesOf = (log: Log, limit: number) => pagesOfLast(log, limit).map((page) => nameOf(log, page));
    const names = new Set(requests.flatMap(({ log, limit }) => (log ? namesOf(log, limit) : [])));
    const pages = new Map<string, string[]>();
    for (const some of inCalls([...names])) {
      const view = await this.epoch.read(some.map((name) => this.table.keyOf(name)));
      for (const name of some) pages.set(name, this.table.get(view, name) ?? []);
    }
    return requests.map(({ log, limit }) => {
      if (!log) return [];
      const entries = [...namesOf(log, limit).flatMap((name) => pages.get(name)!), ...log.tail];
      return entries.slice(-Math.min(limit, log.length));
    });
  }

  /** Stores the pages that each tail fills, and drops those that no longer count. Gives the pages that each has now. */
  async store(logs: Log[]): Promise<{ firstPage: number; endPage: number }[]> {
    const writes: StoreWrite[] = [];
    const spans = logs.map((log) => {
      const pages = fullPages(log);
      const firstPage = pagesOfLast(log, log.length)[0] ?? nextPage(log);
      for (const [index, entries] of pages.entries()) {
        const name = nameOf(log, nextPage(log) + index);
        writes.push({ ...this.table.writeOf(name, null, entries, null), version: name });
      }
      writes.push(...this.drops(log, log.firstPage, firstPage));
      return { firstPage, endPage: nextPage(log) + pages.length };
    });
    await this.write(writes);
    return spans;
  }

  /** Drops every page that these logs have, or that a client may have stored for them. */
  async drop(logs: Log[]): Promise<void> {
    await this.write(
      logs.flatMap((log) => this.drops(log, log.firstPage, nextPage(log) + fullPages(log).length)),
    );
  }

  private drops(log: Log, from: number, to: number): StoreWrite[] {
    return range(from, to).map((page) => this.table.writeOf(nameOf(log, page), nameOf(log, page), [], 0));
  }

  /** A write that is not made has been made by another client. */
  private async write(writes: StoreWrite[]): Promise<void> {
    const distinct = new Map(writes.map((write) => [write.key, write]));
    await this.updater.write([...distinct.values()]);
  }
}
