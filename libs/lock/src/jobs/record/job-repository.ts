import { Logger } from '@nestjs/common';
import type { Settings } from '../../config/settings.js';
import { LockStoreUnavailableError, LockTimeoutError } from '../../errors.js';
import { contended, recovering } from '../../stores/client/failure.js';
import type { Affects, StoreClient } from '../../stores/client/store-client.js';
import type { StoreClock } from '../../stores/client/store-clock.js';
import type { StoredRecord } from '../../stores/lock-store.js';
import { sleep } from '../../util/clock.js';
import { SerialQueue } from '../../util/serial-queue.js';
import { printable, quote } from '../../util/text.js';
import type { ChangeFeed } from './change-feed.js';
import { Checkpoints } from './checkpoints.js';
import { FailureLog, failuresKey, recoveriesKey } from './failure-log.js';
import type { ForgottenJobs } from './forgotten-jobs.js';
import { wentWrong } from './history.js';
import { type JobControl, openControl } from './job-control.js';
import {
  type Claim,
  type Forgotten,
  highestToken,
  isNewer,
  type JobRecord,
  type LogEntry,
  openClaim,
  recordKey,
} from './job-record.js';
import { decodeLogEntry, decodeRecord, encodeRecord, isReadable, openClaimMarker } from './record-codec.js';
import type { SideRecord } from './side-record.js';

export interface RecordChange {
  /** Unset deletes the record and its history. */
  record?: JobRecord;
  history?: LogEntry[];
  /** Restarts the countdown, which is the lease of the open claim. */
  ttl?: number;
  /** It keeps or ends what is already held, so it may pass while the store grants nothing new. */
  duringGrace?: boolean;
}

/** How many store time-outs `update` keeps losing to other writers before it gives up. */
const UPDATE_PATIENCE = 5;

/** How long the change feed may lag behind a `forget` by version 0.1.0. */
const FEED_LAG = 250;

const logger = new Logger('ExclusiveCron');

/** Reads and writes one job's record. It remembers the last one that it saw, and restores that if the store is reset. */
export class JobRepository {
  /** The record's key in the store. */
  readonly key: string;
  readonly time: StoreClock;
  readonly control: SideRecord<JobControl>;
  /** The store's last answer, and how many resets and changes by hand were known then. */
  private seen: StoredRecord & { record?: JobRecord; resets?: number; changes?: number } = {
    body: null,
    expiresIn: 0,
  };
  private highestTokenSeen = 0;
  private readonly operations = new SerialQueue();
  // Most jobs need none of these, so they are made on first use.
  private ownCheckpoints?: Checkpoints;
  private ownFailures?: FailureLog;
  private ownRecoveries?: FailureLog;

  constructor(
    readonly job: string,
    private readonly store: StoreClient,
    private readonly shared: { forgotten: ForgottenJobs; changes: ChangeFeed },
    private readonly settings: Pick<Settings, 'clock' | 'historyLimit' | 'storeTimeout'>,
  ) {
    this.key = recordKey(job);
    this.time = store.timeOf(this.key);
    this.control = openControl(job, store);
  }

  get checkpoints(): Checkpoints {
    return (this.ownCheckpoints ??= new Checkpoints(this.job, this.store));
  }

  get record(): JobRecord | undefined {
    const { seen } = this;
    return (seen.record ??= seen.body === null ? undefined : JSON.parse(seen.body));
  }

  /** Saves memory by keeping only the text of what it has seen. */
  compact(): void {
    if (!this.operations.isIdle) return;
    this.seen.record = undefined;
    this.control.compact();
    this.ownCheckpoints?.record.compact();
  }

  /** What was left of the open claim's lease when the store last answered. */
  get leaseLeft(): number {
    return this.seen.expiresIn;
  }

  /** Runs `work` alone, so that answers arrive in order, and only after restoring what the store may have lost. */
  serialized<T>(work: () => Promise<T>): Promise<T> {
    return this.operations.run(() => (this.needsRestoring ? this.restore().then(work) : work()));
  }

  async read(): Promise<void> {
    await this.accept(await this.store.read(this.key));
  }

  /** At least the last `limit` entries, less any that cannot be read. */
  async readLog(limit: number, { withFailures = false } = {}): Promise<LogEntry[]> {
    const keys = withFailures ? [this.key, this.failures.key, this.recoveries.key] : [this.key];
    const logs = await Promise.all(keys.map((key) => this.store.log({ key, limit })));
    // An entry whose answer was lost is written again, letter for letter, and so is one that went wrong.
    const texts = new Set(logs.flat());
    return [...texts].flatMap((text) => decodeLogEntry(text) ?? []);
  }

  /** When the last thing that went wrong with the job ended. Some are in the record before they are in any log. */
  async lastFailureAt({ hasFailureLog }: { hasFailureLog: boolean }): Promise<number> {
    const [texts] = await Promise.all([
      hasFailureLog ? this.store.log({ key: this.failures.key, limit: 1 }) : [],
      this.read(),
    ]);
    if (openClaim(this.record) && this.leaseLeft <= 0) return Infinity;
    const entries = [...texts.map(decodeLogEntry), this.record?.gap].filter((entry) => entry !== undefined);
    return Math.max(
      ...entries.filter(wentWrong).map((entry) => ('until' in entry ? entry.until : entry.endedAt)),
    );
  }

  /** What a new record starts from. */
  async readForgotten(): Promise<Forgotten> {
    const { token, tick } = await this.shared.forgotten.read();
    return { token: Math.max(token, this.highestTokenSeen), tick };
  }

  /** Writes if the store still holds `expected`; otherwise learns what it holds. */
  async write(expected: JobRecord | undefined, change: RecordChange): Promise<boolean> {
    const { record, history = [], ttl, duringGrace } = change;
    if (expected && !record) await this.shared.forgotten.add(expected);
    const request = {
      key: this.key,
      expected: this.textOf(expected),
      next: this.textOf(record),
      ttl,
      log: history.map((entry) => JSON.stringify(entry)),
      keep: this.settings.historyLimit,
    };
    const resets = this.store.resetsOf(this.key);
    try {
      const answer = await (duringGrace ? this.store.swapDuringGrace(request) : this.store.swap(request));
      // The write may have been lost with the rest, and if it was the first there is nothing to restore it from.
      if (this.store.resetsOf(this.key) !== resets) throw recovering();
      if (answer.swapped) this.adopt(answer, record);
      else await this.accept(answer);
      if (answer.swapped && history.some(wentWrong)) {
        const copied = this.failures.add(history.filter(wentWrong));
        // A lease that has just begun must not wait for it.
        if (ttl === undefined) await copied;
      }
      if (answer.swapped && isRecovery(openClaim(expected), history)) {
        await this.recoveries.add(history.filter(({ outcome }) => outcome === 'succeeded'));
      }
      return answer.swapped;
    } catch (error) {
      const isRejected = error instanceof LockStoreUnavailableError && error.reason === 'rejected';
      if (!isRejected || history.length === 0) throw error;
      // A report that can never be written would stop the job for good.
      logger.error(
        `The store rejected a history entry of job ${quote(this.job)}: ${printable(error.detail)}`,
      );
      return this.write(expected, { ...change, history: withLessDetail(history) });
    }
  }

  /** Applies `change` to the record as last seen, and again each time that another write got in between. */
  update(change: (record: JobRecord | undefined) => RecordChange | undefined): Promise<void> {
    return this.retry(async () => {
      const next = change(this.record);
      return !next || this.write(this.record, next);
    });
  }

  /** Calls `tryWrite` again for as long as it answers that another write got in first. */
  retry(tryWrite: () => Promise<boolean>): Promise<void> {
    const { clock, storeTimeout } = this.settings;
    const deadline = clock.monotonic() + UPDATE_PATIENCE * storeTimeout;
    return this.serialized(async () => {
      while (!(await tryWrite())) if (clock.monotonic() >= deadline) throw contended();
    });
  }

  /** After a reset: puts back those of the job's records that are in this shard. */
  async restoreIn(shard: Affects): Promise<void> {
    const sideRecords = [this.control, this.ownCheckpoints?.record].filter((side) => side !== undefined);
    await Promise.all([
      // Any serialized operation restores the record first.
      shard(this.key) && this.serialized(async () => {}),
      ...sideRecords.map((side) => shard(side.key) && side.restore()),
    ]);
  }

  /** Deletes its checkpoints and the copies of its failures. False if it had none. */
  async deleteTracesOfRuns(): Promise<boolean> {
    return (
      await Promise.all([this.checkpoints.record.delete(), this.failures.delete(), this.recoveries.delete()])
    ).includes(true);
  }

  /** Deletes the record only if it cannot be read, and says whether it did. */
  async discardUnreadable(): Promise<boolean> {
    const { body, expiresIn } = await this.store.read(this.key);
    if (body === null || isReadable(body)) return false;
    if (expiresIn > 0) {
      throw new LockTimeoutError(
        this.job,
        undefined,
        `may be running: try again in ${Math.ceil(expiresIn / 1000)} s, when its lease has ended`,
      );
    }
    // First, or others would take the missing record for lost data.
    await this.shared.changes.publish(this.job);
    return (await this.store.swap({ key: this.key, expected: body, next: null, log: [], keep: 1 })).swapped;
  }

  /** False once the claim is no longer open, or no longer wanted. */
  async renewLease(claim: Claim, ttl: number, isWanted: () => boolean): Promise<boolean> {
    while (isWanted()) {
      // This neither compares the record nor waits its turn, so no other write can starve it.
      // `cancel` changes the claim's text.
      const stored = this.record?.claim?.owner === claim.owner ? this.record.claim : claim;
      const renewed = await this.store.renewRecord({ key: this.key, marker: openClaimMarker(stored), ttl });
      if (renewed) return true;
      // The claim has ended, or the store was reset, or it cannot renew that way. Only the record tells which.
      const result = await this.serialized(async () => {
        const { record } = this;
        if (openClaim(record)?.owner !== claim.owner || !isWanted()) return 'ended';
        const written = await this.write(record, { record, ttl, duringGrace: true });
        return written ? 'renewed' : 'changed';
      });
      if (result !== 'changed') return result === 'renewed';
    }
    return false;
  }

  private get failures(): FailureLog {
    return (this.ownFailures ??= new FailureLog(
      failuresKey(this.job),
      this.store,
      this.settings.historyLimit,
    ));
  }

  private get recoveries(): FailureLog {
    return (this.ownRecoveries ??= new FailureLog(
      recoveriesKey(this.job),
      this.store,
      this.settings.historyLimit,
    ));
  }

  private get needsRestoring(): boolean {
    return this.seen.body !== null && this.seen.resets !== this.store.resetsOf(this.key);
  }

  /** The stored text of the record last seen is kept, because another release may encode it differently. */
  private textOf(record: JobRecord | undefined): string | null {
    if (record === this.record) return this.seen.body;
    return record ? encodeRecord(record) : null;
  }

  /** Takes what another has written, unless it is older than what was there. That means the store lost data. */
  private async accept(answer: StoredRecord): Promise<void> {
    const known = this.record;
    const record = this.decode(answer);
    const wentBack = known && !this.needsRestoring && (!record || isNewer(known, record));
    if (wentBack && !(await this.wasForgotten(known))) {
      this.store.reportDataLoss(this.key);
      throw recovering();
    }
    this.adopt(answer, record);
  }

  /** Version 0.1.0 leaves no trace of a `forget` but in the change feed, and nor does one of an unreadable record. */
  private async wasForgotten(record: JobRecord): Promise<boolean> {
    const { forgotten, changes } = this.shared;
    const isInFeed = () => changes.names(this.job, this.seen.changes);
    if ((await forgotten.mayInclude(record)) || (await isInFeed())) return true;
    await sleep(this.settings.clock, FEED_LAG);
    return isInFeed();
  }

  private decode({ body }: StoredRecord): JobRecord | undefined {
    if (body === this.seen.body) return this.record;
    return body === null ? undefined : decodeRecord(this.job, body);
  }

  private adopt(answer: StoredRecord, record: JobRecord | undefined): void {
    // An answer from a store that has just been reset must not replace the memory of what it lost.
    if (this.needsRestoring) throw recovering();
    this.remember(answer, record, this.store.resetsOf(this.key));
  }

  private remember({ body, expiresIn }: StoredRecord, record: JobRecord | undefined, resets: number): void {
    this.seen = { body, expiresIn, record, resets, changes: this.shared.changes.seenCount };
    if (record) this.highestTokenSeen = Math.max(this.highestTokenSeen, highestToken(record));
  }

  /** Writes the remembered record, unless another instance has restored a newer one. */
  private async restore(): Promise<void> {
    const resets = this.store.resetsOf(this.key);
    const known = this.record!;
    const request = { key: this.key, next: this.seen.body, ttl: openClaim(known)?.ttl, log: [] };
    // Written even if it seems to be there: one node of a quorum may lack it.
    let expected = this.seen.body;
    for (;;) {
      const answer = await this.store.swapDuringGrace({
        ...request,
        expected,
        keep: this.settings.historyLimit,
      });
      const { swapped, body } = answer;
      const isOvertaken =
        body !== null && body !== this.seen.body && !isNewer(known, decodeRecord(this.job, body));
      if (swapped || isOvertaken) return this.remember(answer, this.decode(answer), resets);
      expected = body;
    }
  }
}

/** Whether a tick has succeeded that had gone wrong before. A handover is nothing wrong. */
function isRecovery(claim: Claim | undefined, history: LogEntry[]): boolean {
  const isSecondTry = claim && (claim.manual === 'rerun' || claim.attempt - (claim.handovers ?? 0) > 1);
  return isSecondTry === true && history.some(({ outcome }) => outcome === 'succeeded');
}

/** First the text of errors goes, and then the entries. */
function withLessDetail(history: LogEntry[]): LogEntry[] {
  const hasText = history.some((entry) => 'error' in entry && entry.error !== undefined);
  return hasText ? history.map((entry) => ({ ...entry, error: undefined })) : [];
}
