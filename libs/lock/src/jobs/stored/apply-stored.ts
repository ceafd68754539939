import { declarersOf, isAlive } from '../fleet/members.js';
import { RecordUpdate } from '../policy/record-update.js';
import { changeAmong, changeSchedule } from '../policy/schedule-in-force.js';
import type { ChangeFeed } from '../record/change-feed.js';
import { givenSchedule, type JobControl } from '../record/job-control.js';
import { type JobRecord, openClaim, revised } from '../record/job-record.js';
import type { JobRepository } from '../record/job-repository.js';
import { isSameSchedule, scheduleOf } from '../schedule/schedule.js';
import type { LoopServices } from '../scheduler/job-loop.js';

// A stored schedule is defined in the job's control record. These bring the job's own record into line with that.
// Whoever changes the definition does so, and any instance that finds it left undone.

type Services = Pick<LoopServices, 'settings' | 'events' | 'fleet'>;

const UNSCHEDULED = 0;
const REMOVAL_RETRY = 5000;

export const isApplied = (control: JobControl, record: JobRecord | undefined): boolean =>
  control.stored !== undefined &&
  record?.version === control.stored.version &&
  isSameSchedule(givenSchedule(control)!, record.schedule);

/**
 * The control record must have been read after the job's. False if another write got in first.
 * From then on a claim that was decided on the old definition fails, because the record has changed.
 */
export async function applyStored(repository: JobRepository, services: Services): Promise<boolean> {
  const { job, record } = repository;
  const control = repository.control.value;
  if (isApplied(control, record)) return true;
  const update = record
    ? await updateFor(record, control, { repository, services })
    : new RecordUpdate(await newRecord(control, { repository, services }));
  if (!(await repository.write(record, update.set({ version: control.stored!.version })))) return false;
  for (const entry of update.discovered) services.events.discovered(job, entry);
  return true;
}

/** Tells the fleet of the definition as it was last read, unless that is known to have been done. */
export async function publishStored({ job, control }: JobRepository, changes: ChangeFeed): Promise<void> {
  const { unpublished, stored } = control.value;
  if (!unpublished) return;
  await changes.publishOrThrow(job);
  await control.update((now) => (now.stored?.version === stored?.version ? { unpublished: undefined } : {}));
}

interface Around {
  repository: JobRepository;
  services: Services;
}

async function newRecord(control: JobControl, { repository, services }: Around): Promise<JobRecord> {
  const { token } = await repository.readForgotten();
  const now = Math.floor(repository.time.now());
  return {
    rev: 0,
    tick: now,
    source: `${services.settings.appName}/${control.stored!.handler}`,
    schedule: givenSchedule(control)!,
    since: now,
    tokenFloor: token || undefined,
    production: control.production === true,
    lastSuccess: null,
  };
}

async function updateFor(record: JobRecord, control: JobControl, { repository, services }: Around) {
  const to = scheduleOf(givenSchedule(control)!);
  if (to.is(record.schedule)) return new RecordUpdate(record);
  const { job, time } = repository;
  const runners = declarersOf(job, (await services.fleet.members()).filter(isAlive), control, record);
  return changeSchedule(record, changeAmong(runners, job, to, time.now()));
}

/** Deletes the record of a job that has been unscheduled. It is the lock of a run in progress, and then has to stay. */
export function removeUnscheduled(repository: JobRepository): Promise<void> {
  return repository.retry(async () => {
    await repository.read();
    const { record, leaseLeft } = repository;
    // Without a version it is the record of a job in the code, which has the key now.
    if (record?.version === undefined || (await repository.control.read()).stored) return true;
    const running = openClaim(record);
    if (running && leaseLeft > 0) {
      if (record.version === UNSCHEDULED) return true;
      // As reported, so that it is not tried again even if the key is scheduled anew.
      const claim = { ...running, reported: true as const };
      const changes = { version: UNSCHEDULED, claim, due: undefined, paused: undefined };
      return repository.write(record, { record: revised(record, changes) });
    }
    await repository.deleteTracesOfRuns();
    return repository.write(record, { record: undefined });
  });
}

/** For an instance that has found a removal. Gives how soon to try again, if the record is still there. Never rejects. */
export async function tryRemoval(repository: JobRepository): Promise<number | undefined> {
  try {
    await removeUnscheduled(repository);
    const isKeptByRun =
      repository.record?.version !== undefined && openClaim(repository.record) !== undefined;
    return isKeptByRun ? repository.leaseLeft + 1 : undefined;
  } catch {
    return REMOVAL_RETRY;
  }
}
