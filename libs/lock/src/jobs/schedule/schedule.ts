import { CronTime } from 'cron';
import { DateTime, type Zone } from 'luxon';
import { parseDuration } from '../../config/duration.js';
import { LockConfigError } from '../../errors.js';
import { messageOf, quote } from '../../util/text.js';
import { readZone, zoneName } from './zone.js';

const HOUR = 3_600_000;
/** Dates and weekdays repeat every 400 years. */
const CALENDAR_CYCLE = 146_097 * 24 * HOUR;

/** How a schedule is stored: enough for any instance, or the command line, to work out its ticks. */
export type ScheduleSpec = { cron: string; zone: string } | { every: number } | { at: number };

/** A set of instants, the same on every instance whenever it booted. */
export abstract class Schedule {
  /** Jobs that share a schedule ask the same questions, and a cron answer costs a fifth of a millisecond. */
  private readonly answers = new Map<number, number>();

  constructor(readonly spec: ScheduleSpec) {}

  /** For a job that runs once: when. */
  get date(): number | undefined {
    return 'at' in this.spec ? this.spec.at : undefined;
  }

  is(other: ScheduleSpec): boolean {
    for (const field in this.spec) {
      if (Reflect.get(this.spec, field) !== Reflect.get(other, field)) return false;
    }
    return true;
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
 * `cron` matches wall-clock times; which instant each one is, is settled here, because `cron`'s answer around a
 * daylight-saving change depends on when it is asked.
 */
class CronSchedule extends Schedule {
  private readonly matcher: CronTime;
  private readonly zone: Zone;
  /** Names its hours, so it runs once on the night that an hour repeats and also on the night that one is skipped. */
  private readonly fixedTime: boolean;

  constructor(spec: { cron: string; zone: string }) {
    super(spec);
    this.matcher = new CronTime(spec.cron, 'UTC');
    this.zone = readZone(spec.zone);
    if (!this.zone.isValid) throw new Error(`unknown time zone ${quote(spec.zone)}`);
    this.fixedTime =
      new Set(this.matcher.toJSON()[2].split(',')).size < 24 && this.matcher.toJSON()[2] !== '*';
  }

  protected override roundDown(time: number): number {
    return Math.floor(time / 1000) * 1000;
  }

  protected compute(after: number): number {
    let from = after;
    let offset = this.offsetAt(from);
    for (;;) {
      const tick = this.nextMatch(from + offset) - offset;
      if (this.offsetAt(tick) !== offset) {
        const change = this.changeBetween(from, tick, offset);
        const skipped = this.offsetAt(change) - offset;
        if (this.fixedTime && tick < change + skipped) return change;
        [from, offset] = [change - 1000, offset + skipped];
        continue;
      }
      const repeat = this.offsetAt(tick - 3 * HOUR) - offset;
      if (repeat <= 0 || this.offsetAt(tick - repeat) === offset) return tick;
      // The clock shows this time for the second time.
      if (tick - repeat > after) return tick - repeat;
      if (!this.fixedTime) return tick;
      from = tick;
    }
  }

  /** `cron` gives up 8 years past this machine's clock, which may be wrong by more, so it is asked about the past. */
  private nextMatch(wallTime: number): number {
    const shift = wallTime > Date.now() + 24 * HOUR ? CALENDAR_CYCLE : 0;
    return (
      this.matcher.getNextDateFrom(DateTime.fromMillis(wallTime - shift, { zone: 'UTC' }), 'UTC').toMillis() +
      shift
    );
  }

  private offsetAt(time: number): number {
    return this.zone.offset(time) * 60_000;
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

const shared = new Map<string, Schedule>();

export function scheduleOf(spec: ScheduleSpec): Schedule {
  const id = JSON.stringify(spec);
  let schedule = shared.get(id);
  if (!schedule) {
    if (shared.size >= 20_000) shared.clear();
    schedule = 'cron' in spec ? new CronSchedule(spec) : new GridSchedule(spec);
    shared.set(id, schedule);
  }
  return schedule;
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
    const schedule = scheduleOf({ cron: cron.trim().toLowerCase().replace(/\s+/g, ' '), zone });
    // `cron` finds out only here that a date such as 30 February never comes.
    schedule.next(Date.now());
    return schedule;
  } catch (error) {
    throw new LockConfigError(
      `The schedule ${quote(cron)} of ${owner} is wrong: ${messageOf(error).split('\n')[0]}`,
    );
  }
}
