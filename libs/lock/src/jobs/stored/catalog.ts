import { LockConfigError } from '../../errors.js';
import { kindOf } from '../../stores/client/failure.js';
import type { Restoration } from '../../stores/client/restoration.js';
import type { Affects, StoreClient } from '../../stores/client/store-client.js';
import { ignore } from '../../util/clock.js';
import { coalesce } from '../../util/coalesce.js';
import { mapLimited } from '../../util/map-limited.js';
import { RESTORED_LATE } from '../record/change-feed.js';
import type { JobRepositories } from '../record/job-repositories.js';
import type { JobRepository } from '../record/job-repository.js';
import { publishStored } from './apply-stored.js';
import { type StoredContext, StoredJob } from './stored-job.js';

const MAX_SCHEDULES = 250_000;
/** How long a removal is remembered, and a change by an instance that keeps no others. */
const REMEMBER_FOR = 3_600_000;
const SWEEP_INTERVAL = 600_000;

/**
 * The stored schedules that this instance knows, and so can restore. If it runs a handler, that is all of them.
 * Otherwise it is those that it has changed lately, which no other instance may have read yet. Either way it follows
 * the change feed, so that it never restores what has been changed since.
 */
export class Catalog {
  readonly jobs = new Map<string, StoredJob>();
  /** Reads what is unread. Never rejects: what fails is read when the store is next ready. */
  readonly refresh = coalesce(() => this.read().catch(ignore));
  private readonly unread = new Set<string>();
  /** To be read too, and published if their writer did not get as far as that. */
  private readonly unchecked = new Set<string>();
  private mustScan = false;
  /** Those that are forgotten after `REMEMBER_FOR`. */
  private readonly temporary = new Set<StoredJob>();
  /** How many reads and changes of each job are under way. */
  private readonly users = new Map<StoredJob, number>();
  private sweepAt = 0;

  constructor(
    private readonly store: StoreClient,
    private readonly repositories: JobRepositories,
    private readonly context: StoredContext,
  ) {}

  get isBehind(): boolean {
    return this.unchecked.size > 0 || this.unread.size > 0 || (this.mustScan && this.keepsAll);
  }

  markUnread(keys: string[] | 'all'): void {
    if (keys === 'all' && this.keepsAll) this.mustScan = true;
    else if (keys === 'all') this.markUnread([...this.jobs.keys()]);
    else for (const key of keys) if (this.keepsAll || this.jobs.has(key)) this.unread.add(key);
  }

  /** Has `work` change the job's definition. If the store fails halfway, what was written is published later. */
  async change<T>(key: string, work: (repository: JobRepository) => Promise<T>): Promise<T> {
    try {
      return await this.use(key, work);
    } catch (error) {
      if (kindOf(error) !== 'bug' && this.unchecked.size < MAX_SCHEDULES) this.unchecked.add(key);
      throw error;
    }
  }

  /** Never rejects. */
  follow(job: StoredJob): Promise<void> {
    const { stored, unscheduled } = job.repository.control.value;
    if (!stored && !unscheduled) this.drop(job);
    else if (stored && this.keepsAll) this.temporary.delete(job);
    else this.temporary.add(job);
    try {
      job.followDefinition();
    } catch (error) {
      this.context.services.events.cannotRun(job.key, error);
    }
    return job.look();
  }

  /** Only an instance that keeps all schedules can count them. */
  checkRoom(): void {
    if (this.jobs.size - this.temporary.size <= MAX_SCHEDULES) return;
    throw new LockConfigError(`There are already ${MAX_SCHEDULES} stored schedules`);
  }

  /** After a reset. Others may restore schedules that this instance had not heard of, so it reads all again. */
  restore(affects: Affects, restoration: Restoration): void {
    this.markUnread('all');
    const restoreOne = async ({ repository }: StoredJob) => {
      await repository.restoreIn(affects).catch((error: unknown) => {
        if (kindOf(error) !== 'bug') throw error;
      });
      repository.compact();
    };
    // As one item, so that they are not all sent at once. A second try passes over what has been restored.
    void restoration.add([[...this.jobs.values()]], async (jobs) => {
      await mapLimited(jobs, restoreOne);
      const isLate = jobs.length > 0 && this.store.status().state === 'up';
      if (isLate) await this.repositories.changes.publishOrThrow(RESTORED_LATE);
    });
  }

  /** Forgets what has been remembered long enough. */
  sweep(): void {
    const now = this.context.services.settings.clock.monotonic();
    if (now < this.sweepAt) return;
    this.sweepAt = now + SWEEP_INTERVAL;
    const expired = [...this.temporary].filter(({ repository: { control, time } }) => {
      return control.value.rev + REMEMBER_FOR < time.now();
    });
    for (const job of expired) this.drop(job);
    void mapLimited(expired, async ({ repository: { control } }) => {
      // A job in the code may have the key now, and have stored more there.
      const isOnlyRemoval = Object.keys(control.value).every(
        (field) => field === 'rev' || field === 'unscheduled',
      );
      if (isOnlyRemoval) await control.deleteIfUnchanged().catch(ignore);
    });
  }

  private get keepsAll(): boolean {
    return this.context.running.size > 0;
  }

  private drop(job: StoredJob): void {
    if (this.users.has(job) || this.jobs.get(job.key) !== job) return;
    this.jobs.delete(job.key);
    this.temporary.delete(job);
  }

  /** Has `work` read or write the job's definition, and then goes by what it has left. */
  private async use<T>(key: string, work: (repository: JobRepository) => Promise<T>): Promise<T> {
    const job = this.jobs.get(key) ?? new StoredJob(this.repositories.open(key), this.context);
    this.jobs.set(key, job);
    this.users.set(job, (this.users.get(job) ?? 0) + 1);
    try {
      return await work(job.repository);
    } finally {
      const users = this.users.get(job)! - 1;
      if (users > 0) this.users.set(job, users);
      else this.users.delete(job);
      await this.follow(job);
    }
  }

  private async read(): Promise<void> {
    if (this.mustScan && this.keepsAll) await this.scan();
    await this.readEach(this.unchecked, async (repository) => {
      await repository.control.read();
      await publishStored(repository, this.repositories.changes);
    });
    await this.readEach(this.unread, ({ control }) => control.read());
  }

  private async scan(): Promise<void> {
    this.mustScan = false;
    try {
      const stored = await this.repositories.keysWithControl();
      for (const key of [...stored, ...this.jobs.keys()]) this.unchecked.add(key);
    } catch (error) {
      this.mustScan = true;
      throw error;
    }
  }

  /** Empties `keys`, but for those that the store failed. */
  private async readEach(
    keys: Set<string>,
    read: (repository: JobRepository) => Promise<unknown>,
  ): Promise<void> {
    const taken = [...keys];
    keys.clear();
    await mapLimited(taken, (key) =>
      this.use(key, read).catch((error: unknown) => {
        if (kindOf(error) === 'bug') this.context.services.events.cannotRun(key, error);
        else keys.add(key);
      }),
    );
  }
}
