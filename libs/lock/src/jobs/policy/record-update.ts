import {
  type Attempt,
  type Claim,
  type JobRecord,
  type LogEntry,
  type PendingRun,
  revised,
  type SkipCause,
} from '../record/job-record.js';
import { scheduleOf } from '../schedule/schedule.js';

export const MAX_PENDING = 100;

/** The next version of a record, and the history that is written with it. */
export class RecordUpdate {
  readonly record: JobRecord;
  readonly history: LogEntry[] = [];
  /** Outcomes that this write brings to light, and that no other instance will announce. */
  readonly discovered: LogEntry[] = [];
  /** The write is a claim: run the body if it succeeds. */
  claim?: Claim;
  /** What the write tells the fleet that only this instance knew. */
  delivers?: 'report' | 'offline-ticks' | 'reservation';

  constructor(before: JobRecord) {
    this.record = revised(before);
  }

  get pending(): PendingRun[] {
    return this.record.due ?? [];
  }

  set(changes: Partial<JobRecord>): this {
    Object.assign(this.record, changes);
    return this;
  }

  removePending(run: PendingRun): this {
    return this.set({ due: this.pending.filter((other) => other !== run) });
  }

  /**
   * A run that continues goes first, however many wait. Any other is left out if too many do, or if its tick already
   * waits because someone asked to rerun it.
   */
  addRetry(retry: PendingRun): void {
    const others = this.pending.filter(({ tick }) => tick !== retry.tick);
    const hasRoom = others.length === this.pending.length && others.length < MAX_PENDING;
    if (retry.continues) this.set({ due: [retry, ...others] });
    else if (hasRoom) this.set({ due: [...others, retry] });
  }

  /** For an attempt that was cancelled before it began. */
  addCancelled({ tick, attempt, manual }: Attempt, instance: string, now: number): this {
    const at = Math.floor(now);
    const run = { tick, attempt, instance, manual: manual && (true as const) };
    this.history.push({ outcome: 'cancelled', ...run, startedAt: at, endedAt: at });
    return this;
  }

  /** Consecutive ticks that are skipped for one reason are one entry. */
  skip(outcome: SkipCause, tick: number, until = tick): this {
    const { gap: open, schedule } = this.record;
    const continuesOpenRange = open?.outcome === outcome && scheduleOf(schedule).next(open.until) === tick;
    if (continuesOpenRange) return this.set({ gap: { ...open, until } });
    return this.closeSkippedRange().set({ gap: { outcome, tick, until } });
  }

  /** For ticks that no instance has reported by itself. */
  skipAndAnnounce(outcome: SkipCause, tick: number, until = tick): this {
    this.discovered.push({ outcome, tick, until });
    return this.skip(outcome, tick, until);
  }

  closeSkippedRange(): this {
    if (this.record.gap) this.history.push(this.record.gap);
    return this.set({ gap: undefined });
  }
}
