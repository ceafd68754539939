import { recovering, type StoredRecord } from '../stores/lock-store.js';
import type { StoreLink } from '../stores/store-link.js';
import { encodeRecord, type Entry, isNewer, type JobRecord, recordKey } from './job-record.js';

export interface Change {
  /** Unset deletes the record. */
  record?: JobRecord;
  log?: Entry[];
  /** Restarts the running claim's lease. */
  ttl?: number;
  /** It keeps or ends what is already held, so it may pass while the store grants nothing new. */
  restoring?: boolean;
}

/** One job's record as this instance last saw it, which is also what it puts back if the store forgets. */
export class Ledger {
  record?: JobRecord;
  /** What was left of the running claim's lease when the store last answered. */
  expiresIn = 0;
  private body: string | null = null;
  private epoch?: string;
  private turn: Promise<unknown> = Promise.resolve();
  private readonly key: string;

  constructor(
    job: string,
    readonly link: StoreLink,
    private readonly keep: number,
  ) {
    this.key = recordKey(job);
  }

  /** Runs `work` alone, so that answers arrive in order, and only after putting back what the store may have lost. */
  exclusively<T>(work: () => Promise<T>): Promise<T> {
    const begin = () => (this.record && this.epoch !== this.link.epoch ? this.putBack().then(work) : work());
    return (this.turn = this.turn.then(begin, begin));
  }

  async read(): Promise<void> {
    this.absorb(await this.link.reads.add(this.key), this.epochNow());
  }

  /** Writes if the store still holds `expected`; otherwise learns what it holds. */
  async swap(
    expected: JobRecord | undefined,
    { record, log = [], ttl, restoring }: Change,
  ): Promise<boolean> {
    const answer = await (restoring ? this.link.restores : this.link.swaps).add({
      key: this.key,
      expected: expected === this.record ? this.body : expected ? encodeRecord(expected) : null,
      next: record === this.record ? this.body : record ? encodeRecord(record) : null,
      ttl,
      log: log.map((entry) => JSON.stringify(entry)),
      keep: this.keep,
    });
    this.absorb(answer, this.epochNow(), answer.swapped ? record : undefined);
    return answer.swapped;
  }

  /** Applies `change` to the current record, however often others get in between. False if it declines. */
  update(change: (record: JobRecord | undefined) => Change | undefined): Promise<boolean> {
    return this.exclusively(async () => {
      for (;;) {
        const next = change(this.record);
        if (!next) return false;
        if (await this.swap(this.record, next)) return true;
      }
    });
  }

  /** An answer from a store that has just forgotten must not replace the memory of what it forgot. */
  private epochNow(): string | undefined {
    if (this.record && this.epoch !== this.link.epoch) throw recovering();
    return this.link.epoch;
  }

  private absorb({ body, expiresIn }: StoredRecord, epoch: string | undefined, known?: JobRecord): void {
    if (body !== this.body) this.record = known ?? (body === null ? undefined : JSON.parse(body));
    this.body = body;
    this.expiresIn = expiresIn;
    this.epoch = epoch;
  }

  private async putBack(): Promise<void> {
    const { epoch } = this.link;
    const [known, next] = [this.record!, this.body];
    // Written even if it seems to be there: one node of a quorum may lack it.
    for (let expected = next; ;) {
      const ttl = known.running && known.claim!.ttl;
      const answer = await this.link.restores.add({
        key: this.key,
        expected,
        next,
        ttl,
        log: [],
        keep: this.keep,
      });
      if (
        answer.swapped ||
        (answer.body !== null && answer.body !== next && !isNewer(known, JSON.parse(answer.body)))
      ) {
        return this.absorb(answer, epoch);
      }
      expected = answer.body;
    }
  }
}
