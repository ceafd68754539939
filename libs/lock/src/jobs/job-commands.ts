import { Inject, Injectable } from '@nestjs/common';
import { checkKey } from '../config/rules.js';
import { LOCK_SETTINGS, type Settings } from '../config/settings.js';
import { JobNotFoundError, LockConfigError, UnreadableRecordError } from '../errors.js';
import { recovering } from '../stores/client/failure.js';
import { StoreClient } from '../stores/client/store-client.js';
import { quote } from '../util/text.js';
import { Fleet } from './fleet/fleet.js';
import { declarersOf, isAlive } from './fleet/members.js';
import { putInForce } from './fleet/put-in-force.js';
import { JobQueries } from './job-queries.js';
import { applyCommand, type Command } from './policy/apply-command.js';
import { changeAmong, scheduleInForce } from './policy/schedule-in-force.js';
import { JobRepositories } from './record/job-repositories.js';
import type { JobRepository } from './record/job-repository.js';
import { JobEvents } from './run/job-events.js';
import { type NewSchedule, parseOverride } from './schedule/override.js';
import { JobScheduler } from './scheduler/job-scheduler.js';
import { StoredCommands } from './stored/stored-commands.js';

/** The half of `ExclusiveJobsService` that changes jobs for the whole fleet. */
@Injectable()
export class JobCommands {
  constructor(
    @Inject(JobRepositories) private readonly repositories: JobRepositories,
    @Inject(StoreClient) private readonly store: StoreClient,
    @Inject(JobQueries) private readonly queries: JobQueries,
    @Inject(JobScheduler) private readonly scheduler: JobScheduler,
    @Inject(StoredCommands) private readonly stored: StoredCommands,
    @Inject(Fleet) private readonly fleet: Fleet,
    @Inject(JobEvents) private readonly events: JobEvents,
    @Inject(LOCK_SETTINGS) private readonly settings: Settings,
  ) {}

  async apply(key: string, command: Command): Promise<void> {
    await this.write(await this.open(key), command);
    await this.scheduler.changed(key);
  }

  cancel(key: string, waitingOnly: boolean): Promise<void> {
    return this.apply(key, { type: 'cancel', by: this.settings.instanceId, waitingOnly });
  }

  async rerun(key: string, scheduledAt: Date | string | number): Promise<void> {
    const tick = new Date(scheduledAt).getTime();
    if (Number.isNaN(tick)) {
      throw new LockConfigError(`${quote(scheduledAt)} is not a past tick: it is not a date`);
    }
    const entries = (await this.queries.history(key, {})).filter(
      (entry) =>
        [entry.scheduledAt, entry.until].map(Number).includes(tick) && entry.outcome !== 'rescheduled',
    );
    const attempts = entries.map(({ attempt = 0 }) => attempt);
    const lastAttempt = attempts.length > 0 ? Math.max(...attempts) : undefined;
    const repository = await this.open(key);
    if (entries[0]?.outcome === 'succeeded') {
      await repository.checkpoints.startOver(tick, repository.record!.lastSuccess);
    }
    await this.write(repository, { type: 'rerun', tick, lastAttempt });
    await this.scheduler.changed(key);
  }

  async forget(key: string): Promise<void> {
    const repository = this.repositories.open(checkKey(key));
    const hadRecord = (await repository.discardUnreadable()) || (await this.deleteRecord(repository));
    // Also without a record, so that a `forget` that failed halfway can be repeated.
    const hadOthers = await Promise.all([repository.deleteTracesOfRuns(), this.forgetControl(repository)]);
    if (!hadRecord && !hadOthers.includes(true)) throw new JobNotFoundError(key);
    await this.scheduler.changed(key);
  }

  async reschedule(key: string, given: NewSchedule | null): Promise<void> {
    const repository = await this.open(key);
    const override = given === null ? undefined : parseOverride(key, given, repository.record!.schedule);
    await repository.control.read();
    await repository.control.update(() => ({ override }));
    // Instances would do this too, but there may be none, and the caller expects to find it done.
    try {
      await repository.retry(() => this.enforceSchedule(repository));
    } finally {
      await this.scheduler.changed(key);
    }
  }

  /** A stored schedule is the user's data, so it stays, as does its removal. False if there was nothing to forget. */
  private async forgetControl(repository: JobRepository): Promise<boolean> {
    const { control } = repository;
    try {
      await control.read();
    } catch (error) {
      if (!(error instanceof UnreadableRecordError)) throw error;
      return control.delete();
    }
    const { rev, stored, unscheduled } = control.value;
    if (!stored && !unscheduled) {
      // `schedule` may be writing it just now.
      if (rev > 0) await control.deleteIfUnchanged();
      return rev > 0;
    }
    await control.update(() => ({ override: undefined, production: undefined, changed: undefined }));
    await this.stored.apply(this.repositories.open(repository.job));
    return stored !== undefined;
  }

  /** False if there is none. */
  private async deleteRecord(repository: JobRepository): Promise<boolean> {
    await repository.read();
    if (!repository.record) return false;
    await this.write(repository, { type: 'forget' });
    return true;
  }

  /** False if another write got in first. */
  private async enforceSchedule(repository: JobRepository): Promise<boolean> {
    const { job, record } = repository;
    const [control, members] = await Promise.all([repository.control.read(), this.fleet.members()]);
    const declarers = declarersOf(job, members.filter(isAlive), control, record);
    const to = scheduleInForce(control, declarers)?.schedule;
    if (!record || !to || to.is(record.schedule)) return true;
    const change = changeAmong(declarers, job, to, repository.time.now());
    return putInForce(repository, change, { events: this.events, changes: this.repositories.changes });
  }

  /** A repository that has read the job's record. */
  private async open(key: string): Promise<JobRepository> {
    const repository = this.repositories.open(checkKey(key));
    await repository.read();
    if (repository.record) return repository;
    // The store may have lost it, and be about to get it back.
    throw this.store.status().state === 'recovering' ? recovering() : new JobNotFoundError(key);
  }

  private write(repository: JobRepository, command: Command): Promise<void> {
    const key = repository.job;
    return repository.update((record) => {
      if (!record) throw new JobNotFoundError(key);
      const leaseExpired = repository.leaseLeft <= 0;
      const result = applyCommand(command, { key, record, leaseExpired, now: repository.time.now() });
      if (result === 'unchanged') return undefined;
      return result === 'delete' ? { record: undefined } : result;
    });
  }
}
