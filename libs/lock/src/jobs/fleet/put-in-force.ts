import {
  type Change,
  changeSchedule,
  overwrittenSince,
  restoreSchedule,
} from '../policy/schedule-in-force.js';
import type { ChangeFeed } from '../record/change-feed.js';
import type { JobRepository } from '../record/job-repository.js';
import type { JobEvents } from '../run/job-events.js';

/** Writes a schedule into the record as it was last read, and tells the fleet. False if another write got in first. */
export async function putInForce(
  repository: JobRepository,
  change: Change,
  { events, changes }: { events: JobEvents; changes: ChangeFeed },
): Promise<boolean> {
  const { job, control } = repository;
  const record = repository.record!;
  const since = overwrittenSince(change.to, record, control.value);
  if (since !== undefined) return repository.write(record, restoreSchedule(record, change.to, since));

  const update = changeSchedule(record, change);
  if (!(await repository.write(record, update))) return false;
  for (const entry of update.discovered) events.discovered(job, entry);
  try {
    await control.update(() => ({ changed: { to: change.to.spec, at: update.record.since } }));
  } finally {
    await changes.publish(job);
  }
  return true;
}
