import { parseDuration } from '../../config/duration.js';
import { LockConfigError } from '../../errors.js';
import { memoize } from '../../util/memoize.js';
import { messageOf, quote } from '../../util/text.js';
import { CronMatcher } from './cron-matcher.js';
import { offsetsIn, zoneName } from './zone.js';

const HOUR = 3_600_000;

/** How a schedule is stored: enough for any instance, or the command line, to work out its ticks. */
export type ScheduleSpec = { cron: string; zone: string } | { every: number } | { at: number };

export function isSameSchedule(spec: ScheduleSpec, other: ScheduleSpec): boolean {
  for (const field in spec) if (Reflect.get(spec, field) !== Reflect.get(other, field)) return false;
  return true;
}

/** A set of instants, the same on every instance whenever it booted. */
export abstract class Schedule {
  /** Jobs that share a schedule ask the same questions, and a cron answer takes many microseconds. */
  private readonly answers = new Map<number, number>();

  constructor(readonly spec: ScheduleSpec) {}

  /** For a job that runs once: when. */
  get date(): number | undefined {
    return 'at' in this.spec ? this.spec.at : undefined;
  }

  is(other: ScheduleSpec): boolean {
    return isSameSchedule(this.spec, other);
  }

  /** For the log. */
  toString(): string {
    const { spec } = this;
    if ('cron' in spec) return `${quote(spec.cron)} in ${quote(spec.zone)}`;
    return 'every' in spec ? `every ${spec.every} ms` : `once at ${new Date(spec.at).toISOString()}`;
  }

  /** The first tick after `time`, or Infinity. */
  next(time: number): number {
    const from = this.roundDown(time);
    let tick = this.answers.get(from);
    if (tick === undefined) {
      if (this.answers.size >= 64) this.answers.clear();
      tick = Number.isFinite(from) ? this.compute(from) : Infinity;
      this.answers.set(from, tick);
    }
    return tick;
  }

  /** The last tick up to `time`, given that `known` is a tick up to it. Bisects, so a long gap costs little. */
  latest(known: number, time: number): number {
    let high = time;
    while (this.next(known) <= time) {
      const middle = Math.floor((known + high) / 2);
      const tick = this.next(middle);
      if (tick <= time) known = tick;
      else high = middle;
    }
    return known;
  }

  protected roundDown(time: number): number {
    return Math.floor(time);
  }

  protected abstract compute(after: number): number;
}

class GridSchedule extends Schedule {
  protected compute(after: number): number {
    const spec = this.spec as { every: number } | { at: number };
    if ('at' in spec) return spec.at > after ? spec.at : Infinity;
    return (Math.floor(after / spec.every) + 1) * spec.every;
  }
}

/**
 * Says which instant each matching wall-clock time is. The libraries' answers around a daylight-saving change depend on
 * when they are asked. A fixed time runs once on the night that an hour repeats, and also on the night that one is skipped.
 */
class CronSchedule extends Schedule {
  private readonly matcher: CronMatcher;
  private readonly offsetAt: (time: number) => number;

  constructor(spec: { cron: string; zone: string }) {
    super(spec);
    this.matcher = new CronMatcher(spec.cron);
    this.offsetAt = offsetsIn(spec.zone);
  }

  protected override roundDown(time: number): number {
    return Math.floor(time / 1000) * 1000;
  }

  protected compute(after: number): number {
    const { isFixedTime } = this.matcher;
    let from = after;
    let offset = this.offsetAt(from);
    for (;;) {
      const tick = this.matcher.next(from + offset) - offset;
      if (tick === Infinity) return tick;
      if (this.offsetAt(tick) !== offset) {
        const change = this.changeBetween(from, tick, offset);
        const skipped = this.offsetAt(change) - offset;
        if (isFixedTime && tick < change + skipped) return change;
        [from, offset] = [change - 1000, offset + skipped];
        continue;
      }
      const repeat = this.offsetAt(tick - 3 * HOUR) - offset;
      if (repeat <= 0 || this.offsetAt(tick - repeat) === offset) return tick;
      // The clock shows this time for the second time.
      if (tick - repeat > after) return tick - repeat;
      if (!isFixedTime) return tick;
      from = tick;
    }
  }

  private changeBetween(low: number, high: number, offset: number): number {
    while (high - low > 1000) {
      const middle = this.roundDown((low + high) / 2);
      if (this.offsetAt(middle) === offset) low = middle;
      else high = middle;
    }
    return high;
  }
}

const sharedSchedule = memoize(1000, (text: string): Schedule => {
  const spec: ScheduleSpec = JSON.parse(text);
  return 'cron' in spec ? new CronSchedule(spec) : new GridSchedule(spec);
});

export const scheduleOf = (spec: ScheduleSpec): Schedule => sharedSchedule(JSON.stringify(spec));

export const normalizeCron = (cron: string): string => cron.trim().toLowerCase().replace(/\s+/g, ' ');

/** For an interval from a form or a table, where "6" was never meant as 6 ms. */
export function checkIntervalText(every: unknown, owner: string): void {
  if (typeof every !== 'string' || !(Number(every) < 1000)) return;
  throw new LockConfigError(
    `The interval of ${owner} needs a unit, as in '30s' or '6h', and not ${quote(every)}`,
  );
}

export interface ScheduleSource {
  cron?: unknown;
  timeZone?: string | null;
  utcOffset?: number | null;
  every?: unknown;
}

export function parseSchedule({ cron, timeZone, utcOffset, every }: ScheduleSource, owner: string): Schedule {
  if (every !== undefined) return scheduleOf({ every: parseDuration(every, `The interval of ${owner}`) });
  try {
    if (typeof cron !== 'string') {
      if (!Number.isFinite(Number(cron))) throw new Error('not a cron expression or a date');
      return scheduleOf({ at: Number(cron) });
    }
    const zone = zoneName(timeZone, utcOffset);
    const schedule = scheduleOf({ cron: normalizeCron(cron), zone });
    if (schedule.next(Date.now()) === Infinity) throw new Error('that day never comes');
    return schedule;
  } catch (error) {
    throw new LockConfigError(
      `The schedule ${quote(cron)} of ${owner} is wrong: ${messageOf(error).split('\n')[0]}`,
    );
  }
}
