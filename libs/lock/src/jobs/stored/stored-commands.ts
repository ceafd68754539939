import { Inject, Injectable } from '@nestjs/common';
import { checkKey } from '../../config/rules.js';
import { LOCK_SETTINGS, type Settings } from '../../config/settings.js';
import { LockConfigError } from '../../errors.js';
import { quote } from '../../util/text.js';
import { Fleet } from '../fleet/fleet.js';
import type { JobControl } from '../record/job-control.js';
import { JobRepositories } from '../record/job-repositories.js';
import type { JobRepository } from '../record/job-repository.js';
import { JobEvents } from '../run/job-events.js';
import { isSameSchedule } from '../schedule/schedule.js';
import { JobScheduler } from '../scheduler/job-scheduler.js';
import { applyStored, isApplied, publishStored, removeUnscheduled } from './apply-stored.js';
import {
  isSameDefinition,
  type NewDefinition,
  parseStoredSchedule,
  type StoredSchedule,
} from './stored-schedule.js';

const REMOVED: Partial<JobControl> = {
  stored: undefined,
  override: undefined,
  changed: undefined,
  production: undefined,
  unpublished: true,
  unscheduled: true,
};

/** `schedule` and `unschedule`. Either can be called again if it fails halfway. */
@Injectable()
export class StoredCommands {
  constructor(
    @Inject(JobScheduler) private readonly scheduler: JobScheduler,
    @Inject(JobRepositories) private readonly repositories: JobRepositories,
    @Inject(Fleet) private readonly fleet: Fleet,
    @Inject(JobEvents) private readonly events: JobEvents,
    @Inject(LOCK_SETTINGS) private readonly settings: Settings,
  ) {}

  async schedule(given: StoredSchedule): Promise<void> {
    const definition = parseStoredSchedule(given);
    this.refuseKeyInCode(given.key);
    await this.scheduler.stored.catalog.change(given.key, async (repository) => {
      const { control } = repository;
      await Promise.all([repository.serialized(() => repository.read()), control.read()]);
      if (!control.value.stored) this.scheduler.stored.catalog.checkRoom();
      if (!isSameDefinition(definition, control.value.stored)) {
        await control.update((before) => this.redefined(before, definition, repository.time.now()));
      }
      if (!isApplied(control.value, repository.record)) await this.apply(repository);
      await publishStored(repository, this.repositories.changes);
    });
  }

  async unschedule(key: string): Promise<boolean> {
    return this.scheduler.stored.catalog.change(checkKey(key), async (repository) => {
      const { stored, unscheduled } = await repository.control.read();
      if (!stored && !unscheduled) {
        this.refuseKeyInCode(key);
        await repository.serialized(() => repository.read());
        const isInOthersCode = repository.record && repository.record.version === undefined;
        if (isInOthersCode) return false;
      }
      // Also if there seems to be none: the store may have lost it, and an instance may yet restore it.
      if (!unscheduled) await repository.control.update(() => REMOVED);
      await removeUnscheduled(repository);
      await publishStored(repository, this.repositories.changes);
      return stored !== undefined;
    });
  }

  /** Brings the job's record into line with its stored schedule. */
  apply(repository: JobRepository): Promise<void> {
    const { settings, events, fleet } = this;
    const services = { settings, events, fleet };
    return repository.retry(
      async () => !(await repository.control.read()).stored || applyStored(repository, services),
    );
  }

  private refuseKeyInCode(key: string): void {
    const inCode = this.scheduler.find(key)?.job;
    if (!inCode) return;
    throw new LockConfigError(
      `Job ${quote(key)} is in this app's code (${inCode.name}), and so cannot be a stored schedule. To change its schedule, use reschedule`,
    );
  }

  private redefined(before: JobControl, definition: NewDefinition, now: number): Partial<JobControl> {
    const { stored, override, production } = before;
    // From the clock, so that it is also higher than that of a schedule that had the key before.
    const version = Math.max(Math.floor(now), before.rev + 1);
    const keepsSchedule = !stored || isSameSchedule(stored.schedule, definition.schedule);
    return {
      stored: { ...definition, version },
      // A new schedule must not be hidden by an earlier `reschedule`.
      override: keepsSchedule ? override : undefined,
      production: this.settings.environment === 'production' || production,
      unpublished: true,
      unscheduled: undefined,
    };
  }
}
