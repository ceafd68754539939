import { FixedOffsetZone, IANAZone, Info, SystemZone, type Zone } from 'luxon';
import { LockConfigError } from '../../errors.js';
import { memoize } from '../../util/memoize.js';
import { quote } from '../../util/text.js';

/** What Luxon takes for the zone of the machine that asks. */
const isMachines = (name?: string | null) => !name || /^(local|system|default)$/i.test(name);

/** As in `@Cron`, the offset is in minutes. Luxon writes "UTC+0:2", and reads only "UTC+0:02". */
const zoneAt = (utcOffset: number) =>
  FixedOffsetZone.instance(Number(utcOffset)).name.replace(/:(\d)$/, ':0$1');

/** The zone as it is stored: a name that means the same on every machine. */
export function zoneName(timeZone?: string | null, utcOffset?: number | null): string {
  const given = timeZone?.trim();
  if (!isMachines(given)) return given!;
  if (utcOffset != null) return zoneAt(utcOffset);
  const machine = SystemZone.instance;
  // Under a `TZ` such as `UTC+3` or `:/etc/localtime`, Node has only an offset.
  return IANAZone.isValidZone(machine.name) ? machine.name : zoneAt(machine.offset(Date.now()));
}

/** Version 0.1.0 could store "the machine's zone". Every reader takes that for UTC, until an instance stores its own. */
export const readZone = (stored?: string): Zone => Info.normalizeZone(isMachines(stored) ? 'UTC' : stored);

/** About 18 hours, in which no zone changes its offset twice. It can be halved down to a second. */
const SPAN = 2 ** 16 * 1000;

/** Gives a function for the zone's offset at a time, in milliseconds. */
export const offsetsIn = memoize(1000, (name: string) => {
  const zone = readZone(name);
  if (!zone.isValid) throw new Error(`unknown time zone ${quote(name)}`);
  // For speed with many schedules: `Intl` is slow, so it is asked only about the ends of spans, which they share.
  const offsetAt = memoize(2000, (time: number) => zone.offset(time) * 60_000);
  return (time: number): number => {
    for (let span = SPAN; ; span /= 2) {
      const start = Math.floor(time / span) * span;
      if (span === 1000 || offsetAt(start) === offsetAt(start + span)) return offsetAt(start);
    }
  };
});

/** For a zone that the whole fleet is given: `timeZone` must name one, and not stand for the machine's. */
export function checkZone(timeZone: string | null | undefined, owner: string): void {
  const name = timeZone?.trim();
  if (!name || (!isMachines(name) && readZone(name).isValid)) return;
  throw new LockConfigError(`The schedule of ${owner} is wrong: unknown time zone ${quote(name)}`);
}
