import { CronTime } from 'cron';
import { Cron } from 'croner';

// `cron` reads an expression, so that it means what it does in a plain `@Cron`. `croner` finds its matches, because it
// is much faster at that, and it also knows `L`, `W` and `#`.

/** In order: the name under which `cron` keeps a field's values, and how many there can be. */
const FIELDS = { second: 60, minute: 60, hour: 24, dayOfMonth: 31, month: 12, dayOfWeek: 7 };
/** The forms that `cron` refuses, in the day of the month and the day of the week. */
const SPECIAL_FORMS = { dayOfMonth: /^\?$|(^|,)(lw?|\d+w)\b/, dayOfWeek: /^\?$|#|(\d|[a-z]{3})l\b/ };

/** The wall-clock times that an expression in lower case names. It knows nothing of time zones. */
export class CronMatcher {
  /** It names its hours, and does not take every one. */
  readonly isFixedTime: boolean;
  private readonly pattern: Cron;

  constructor(expression: string) {
    const { plain, special } = splitOffSpecialDays(expression);
    const parsed = new CronTime(plain, 'UTC');
    const fields = Object.entries(FIELDS).map(([name, all]) => {
      const values = Object.keys(Reflect.get(parsed, name));
      return special[name] ?? (values.length === all ? '*' : values.join());
    });
    this.pattern = new Cron(fields.join(' '), { utcOffset: 0 });
    // `toJSON` also gives a star for 0-22, and such jobs must keep the ticks that they have.
    this.isFixedTime = parsed.toJSON()[2] !== '*';
  }

  /** The first match after `wallTime`, or Infinity. Both are wall-clock times, counted as if they were in UTC. */
  next(wallTime: number): number {
    return this.pattern.nextRun(new Date(wallTime))?.getTime() ?? Infinity;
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
