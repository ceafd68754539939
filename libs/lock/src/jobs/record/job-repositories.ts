import { Inject, Injectable } from '@nestjs/common';
import { LOCK_SETTINGS, type Settings } from '../../config/settings.js';
import { StoreClient } from '../../stores/client/store-client.js';
import { CHANGE_FEED_KEY } from '../../stores/lock-store.js';
import { ChangeFeed } from './change-feed.js';
import { failuresKey } from './failure-log.js';
import { ForgottenJobs } from './forgotten-jobs.js';
import { CONTROL } from './job-control.js';
import { recordKey } from './job-record.js';
import { JobRepository } from './job-repository.js';

/** The records of all the fleet's jobs, whether or not this instance runs them. */
@Injectable()
export class JobRepositories {
  readonly changes: ChangeFeed;
  readonly forgotten: ForgottenJobs;

  constructor(
    @Inject(StoreClient) private readonly store: StoreClient,
    @Inject(LOCK_SETTINGS) private readonly settings: Settings,
  ) {
    this.changes = new ChangeFeed(store, settings.clock);
    this.forgotten = new ForgottenJobs(store, settings.clock);
  }

  /** A new repository, which has not read the record yet. */
  open(job: string): JobRepository {
    return new JobRepository(job, this.store, this, this.settings);
  }

  /** Sorted. */
  async keys(): Promise<string[]> {
    return (await this.jobsWith(recordKey(''))).sort();
  }

  /** The jobs that have a control record, which every stored schedule has. */
  keysWithControl(): Promise<string[]> {
    return this.jobsWith(`${CONTROL}:`);
  }

  /** The jobs with which anything has ever gone wrong. */
  keysWithFailures(): Promise<string[]> {
    return this.jobsWith(failuresKey(''));
  }

  /** On the store's clock. */
  now(): number {
    return this.store.timeOf(CHANGE_FEED_KEY).now();
  }

  private async jobsWith(kind: string): Promise<string[]> {
    const names = await this.store.recordKeys();
    return names.filter((name) => name.startsWith(kind)).map((name) => name.slice(kind.length));
  }
}
