import { CronTime } from 'cron';
import { Cron } from 'croner';
import { memoize } from '../../util/memoize.js';

// `cron` reads an expression, so that it means what it does in a plain `@Cron`. `croner` finds the days that match,
// because it also knows `L`, `W` and `#`. Many expressions differ only in their time of day, and share that work.

const DAY = 86_400_000;

/** The forms that `cron` refuses, in the day of the month and the day of the week. */
const SPECIAL_FORMS = { dayOfMonth: /^\?$|(^|,)(lw?|\d+w)\b/, dayOfWeek: /^\?$|#|(\d|[a-z]{3})l\b/ };

/** For the three day fields of an expression: gives the first midnight that matches, from the given one on. */
const dayFinder = memoize(1000, (days: string) => {
  const pattern = new Cron(`0 0 ${days}`, { utcOffset: 0 });
  return memoize(16, (midnight: number) => pattern.nextRun(new Date(midnight - 1000))?.getTime() ?? Infinity);
});

/** The wall-clock times that an expression in lower case names. It knows nothing of time zones. */
export class CronMatcher {
  /** It names its hours, and does not take every one. */
  readonly isFixedTime: boolean;
  private readonly hours: number[];
  private readonly minutes: number[];
  private readonly seconds: number[];
  private readonly firstDayFrom: (midnight: number) => number;

  constructor(expression: string) {
    if (expression.split(' ').length > 6) throw new Error('it has more than six fields');
    const { plain, special } = splitOffSpecialDays(expression);
    const parsed = new CronTime(plain, 'UTC');
    // These fields of `CronTime` are private. Its `toJSON` will not do: that gives a star for 0-58.
    const valuesOf = (field: string) => Object.keys(Reflect.get(parsed, field)).map(Number);
    const textOf = (field: string, all: number) =>
      special[field] ?? (valuesOf(field).length === all ? '*' : valuesOf(field).join());
    this.hours = valuesOf('hour');
    this.minutes = valuesOf('minute');
    this.seconds = valuesOf('second');
    this.firstDayFrom = dayFinder(
      `${textOf('dayOfMonth', 31)} ${textOf('month', 12)} ${textOf('dayOfWeek', 7)}`,
    );
    // Hours 0 to 22 count as every hour, because such jobs must keep the ticks that they have.
    this.isFixedTime = this.hours.filter((hour) => hour < 23).length < 23;
  }

  /** The first match after `wallTime`, or Infinity. Both are wall-clock times, counted as if they were in UTC. */
  next(wallTime: number): number {
    const today = Math.floor(wallTime / DAY) * DAY;
    const laterToday = this.firstDayFrom(today) === today ? this.timeAfter(wallTime - today) : Infinity;
    return laterToday < Infinity ? today + laterToday : this.firstDayFrom(today + DAY) + this.timeAfter(-1);
  }

  /** The first time of day that matches after this one, or Infinity. In milliseconds since midnight. */
  private timeAfter(time: number): number {
    const timeOf = (hour: number, minute: number, second: number) =>
      ((hour * 60 + minute) * 60 + second) * 1000;
    const [lastMinute, lastSecond] = [this.minutes.at(-1)!, this.seconds.at(-1)!];
    const hour = this.hours.find((one) => timeOf(one, lastMinute, lastSecond) > time);
    if (hour === undefined) return Infinity;
    const minute = this.minutes.find((one) => timeOf(hour, one, lastSecond) > time)!;
    const second = this.seconds.find((one) => timeOf(hour, minute, one) > time)!;
    return timeOf(hour, minute, second);
  }
}

/** `plain` is for `cron`: it has a star in place of each special field. */
export function splitOffSpecialDays(expression: string): { plain: string; special: Record<string, string> } {
  const fields = expression.split(' ');
  const special: Record<string, string> = {};
  const places = { dayOfMonth: fields.length - 3, dayOfWeek: fields.length - 1 };
  for (const name of ['dayOfMonth', 'dayOfWeek'] as const) {
    const field = fields[places[name]];
    if (field === undefined || !SPECIAL_FORMS[name].test(field)) continue;
    if (field !== '?') special[name] = field;
    fields[places[name]] = '*';
  }
  return { plain: fields.join(' '), special };
}
