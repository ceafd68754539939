import { RecordUpdate } from '../policy/record-update.js';
import { changeSchedule, inForceSince } from '../policy/schedule-in-force.js';
import type { ChangeFeed } from '../record/change-feed.js';
import type { JobRepository } from '../record/job-repository.js';
import type { JobEvents } from '../run/job-events.js';

type Change = Parameters<typeof changeSchedule>[1];

/** Writes a schedule into the record as it was last read, and tells the fleet. False if another write got in first. */
export async function putInForce(
  repository: JobRepository,
  change: Change,
  { events, changes }: { events: JobEvents; changes: ChangeFeed },
): Promise<boolean> {
  const { job, control } = repository;
  const record = repository.record!;
  const since = inForceSince(change.to, control.value);
  // That is no change: an instance of version 0.1.0 has written its own over the one in force.
  if (since !== undefined) {
    return repository.write(record, new RecordUpdate(record).set({ schedule: change.to.spec, since }));
  }

  const update = changeSchedule(record, change);
  if (!(await repository.write(record, update))) return false;
  for (const entry of update.discovered) events.discovered(job, entry);
  await Promise.all([
    control.update(() => ({ changed: { to: change.to.spec, at: update.record.since } })),
    changes.publish(job),
  ]);
  return true;
}
