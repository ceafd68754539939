// For the command line and the page, so it imports nothing of Node.

const formats = new Map<string | undefined, Intl.DateTimeFormat>();

/** As in `2027-03-01 02:00:00 GMT+1`. Without a zone, in this machine's. */
export function timeText(time: Date | string | number, timeZone?: string): string {
  const format = formats.get(timeZone) ?? formatIn(timeZone);
  formats.set(timeZone, format);
  const part = Object.fromEntries(
    format.formatToParts(new Date(time)).map(({ type, value }) => [type, value]),
  );
  return `${part.year}-${part.month}-${part.day} ${part.hour}:${part.minute}:${part.second} ${part.timeZoneName}`;
}

function formatIn(zone?: string): Intl.DateTimeFormat {
  const twoDigits = {
    month: '2-digit',
    day: '2-digit',
    hour: '2-digit',
    minute: '2-digit',
    second: '2-digit',
  } as const;
  // A job with `utcOffset` has a zone such as UTC+5:30, which Intl knows as +05:30.
  const [, sign, hours, minutes = '00'] = /^UTC([+-])(\d+)(?::(\d+))?$/i.exec(zone ?? '') ?? [];
  const timeZone = sign ? `${sign}${hours.padStart(2, '0')}:${minutes.padStart(2, '0')}` : zone;
  return new Intl.DateTimeFormat('en-US', {
    year: 'numeric',
    ...twoDigits,
    hourCycle: 'h23',
    timeZoneName: 'short',
    timeZone,
  });
}

const UNITS = [
  [2 * 86_400_000, 86_400_000, 'days'],
  [2 * 3_600_000, 3_600_000, 'h'],
  [120_000, 60_000, 'min'],
  [1000, 1000, 's'],
] as const;

export function durationText(duration: number): string {
  const [, size, unit] = UNITS.find(([from]) => duration >= from) ?? [0, 1, 'ms'];
  const amount = Math.max(0, duration) / size;
  return `${amount < 10 && size > 1 ? Number(amount.toFixed(1)) : Math.round(amount)} ${unit}`;
}

/** An entry of the history can stand for a range of ticks. */
export const lastTickOf = <Time>({ scheduledAt, until }: { scheduledAt: Time; until?: Time }): Time =>
  until ?? scheduledAt;
