import {
  type Claim,
  type Due,
  type Entry,
  type Gap,
  type GapReason,
  type JobRecord,
  revised,
} from './job-record.js';

export const MAX_DUE = 100;

export interface Write {
  record: JobRecord;
  log: Entry[];
  /** The write is a claim: run the body if it succeeds. */
  start?: Claim;
  /** Outcomes that nobody else will announce. */
  found?: Entry[];
  /** What this write settles of the local knowledge. */
  settles?: 'report' | 'offline';
}

/** The next record, and the history that goes with it. */
export class Draft {
  readonly log: Entry[] = [];
  readonly found: Entry[] = [];

  readonly record: JobRecord;
  start?: Claim;

  constructor(before: JobRecord) {
    this.record = revised(before);
  }

  set(changes: Partial<JobRecord>): this {
    Object.assign(this.record, changes);
    return this;
  }

  later(due: Due): void {
    const waiting = this.record.due ?? [];
    if (waiting.length < MAX_DUE) this.set({ due: [...waiting, due] });
  }

  /** A long gap is one entry. Every claim closes the open gap, so one that grows never spans a run. */
  gap(outcome: GapReason, tick: number, until: number, announce = outcome === 'missed'): this {
    const added: Gap = { outcome, tick, until };
    if (announce) this.found.push(added);
    const open = this.record.gap;
    if (open?.outcome === outcome && open.until < tick) return this.set({ gap: { ...open, until } });
    return this.closeGap().set({ gap: added });
  }

  closeGap(): this {
    if (this.record.gap) this.log.push(this.record.gap);
    return this.set({ gap: undefined });
  }

  write(settles?: Write['settles']): Write {
    return { record: this.record, log: this.log, found: this.found, start: this.start, settles };
  }
}
