import type { StoreClient } from '../../stores/client/store-client.js';
import { SerialQueue } from '../../util/serial-queue.js';
import type { LogEntry } from './job-record.js';
import { deleteRecord } from './side-record.js';

/** The record is there only for its log. */
const BODY = '{}';

export const failuresKey = (job: string): string => `failures:${job}`;
export const recoveriesKey = (job: string): string => `recoveries:${job}`;

/** A second copy of the history entries that went wrong, or of those that put one right, where others cannot push them out. */
export class FailureLog {
  private unsent: string[] = [];
  private body: string | null = BODY;
  private readonly writes = new SerialQueue();

  constructor(
    readonly key: string,
    private readonly store: StoreClient,
    private readonly keep: number,
  ) {}

  /** Never rejects: the entries are in the history already, and what cannot be copied now goes with the next. */
  add(entries: LogEntry[]): Promise<void> {
    return this.writes.run(() => this.write(entries));
  }

  private async write(entries: LogEntry[]): Promise<void> {
    const { key, keep } = this;
    this.unsent = [...this.unsent, ...entries.map((entry) => JSON.stringify(entry))].slice(-keep);
    try {
      while (this.unsent.length > 0) {
        const request = { key, expected: this.body, next: BODY, log: this.unsent, keep };
        const { swapped, body } = await this.store.swapDuringGrace(request);
        this.body = body;
        if (swapped) this.unsent = [];
      }
    } catch {
      // They stay in `unsent`.
    }
  }

  delete(): Promise<boolean> {
    return deleteRecord(this.store, this.key);
  }
}
