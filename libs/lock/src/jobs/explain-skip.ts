import { quote } from '../errors.js';
import { instanceOf } from '../locks/owner.js';
import type { JobRecord } from './job-record.js';
import type { NotRun, SkipReason } from './run-outcome.js';

/** More than estimates of the store's clock ever differ by. */
export const CLOCK_STEP = 1000;

/** Why this instance did not get a tick, read from the record that it lost to. */
export function explainSkip(
  key: string,
  tick: number,
  record: JobRecord | undefined,
  now: number,
  source: string,
): NotRun {
  const { claim, gap, due, running } = record ?? {};
  const holder = claim?.owner && (running || claim.tick === tick) ? instanceOf(claim.owner) : undefined;
  const skip = (reason: SkipReason, detail?: string, status: NotRun['status'] = 'skipped'): NotRun => ({
    status,
    key,
    scheduledAt: new Date(tick),
    reason,
    holder,
    detail,
  });

  if (
    !record ||
    record.tick < tick ||
    due?.some((waiting) => waiting.tick === tick && waiting.attempt === 1)
  ) {
    return skip('overlap', undefined, 'deferred');
  }
  if (record.tick > now + CLOCK_STEP) {
    return skip(
      'future-record',
      `the record is at ${new Date(record.tick).toISOString()}, ahead of the store's clock; forget the job to clear it`,
    );
  }
  if (record.source !== source) {
    return skip(
      'key-clash',
      `${quote(record.source)} and ${quote(source)} share this key; give each app its own LOCK_PREFIX, unless one is the other renamed`,
    );
  }
  if (claim?.tick === tick) return skip('claimed');
  return skip(gap && gap.tick <= tick && tick <= gap.until ? gap.outcome : 'superseded');
}
