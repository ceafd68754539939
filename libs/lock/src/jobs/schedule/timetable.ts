import { createHash } from 'node:crypto';
import type { Schedule } from './schedule.js';

/** How much a job's starts are delayed: by this `share` of `limit`, or of the time to the next tick if that is less. */
export interface Jitter {
  limit: number;
  share: number;
}

/** The share comes from the key alone. So instances agree on it, and the job's starts are as far apart as its ticks. */
export const jitterOf = (key: string, limit: number | undefined): Jitter | undefined =>
  limit ? { limit, share: createHash('sha256').update(key).digest().readUInt32BE() / 2 ** 32 } : undefined;

/** When the ticks of a schedule start. Without jitter, that is at the ticks themselves. */
export class Timetable {
  constructor(
    readonly schedule: Schedule,
    private readonly jitter?: Jitter,
  ) {}

  startOf(tick: number): number {
    const { jitter, schedule } = this;
    if (!jitter || tick === Infinity) return tick;
    return tick + Math.floor(jitter.share * Math.min(jitter.limit, schedule.next(tick) - tick));
  }

  /** The last tick from `first` on whose start has come by `time`. */
  latestDue(first: number, time: number): number | undefined {
    if (this.startOf(first) > time) return undefined;
    const latest = this.schedule.latest(first, time);
    return this.startOf(latest) <= time ? latest : this.schedule.latest(first, latest - 1);
  }
}
