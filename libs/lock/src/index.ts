export type { Duration } from './config/duration.js';
export type { LockModuleOptions } from './config/options.js';
export {
  JobCancelledError,
  JobNotFoundError,
  JobStoppingError,
  LockConfigError,
  LockLostError,
  LockStoreUnavailableError,
  LockTimeoutError,
  type LossReason,
  type OutageReason,
  UnreadableRecordError,
} from './errors.js';
export { commitOnce, CommitRefusedError } from './jobs/commit/commit-once.js';
export type { MongoTransaction } from './jobs/commit/mongo-ledger.js';
export type { Query } from './jobs/commit/sql-query.js';
export { ExclusiveJobsService, type JobRegistration } from './jobs/exclusive-jobs.service.js';
export type { JobLockOptions } from './jobs/job-locks.js';
export type {
  FailuresOptions,
  HistoryOptions,
  InstanceStatus,
  JobDetails,
  KeysOptions,
  ListOptions,
} from './jobs/job-queries.js';
export type { JobStatus, WaitingRun } from './jobs/job-status.js';
export type { HandlerOptions, JobOptions } from './jobs/policy/job-options.js';
export type { Failure } from './jobs/recent-failures.js';
export type { HistoryEntry } from './jobs/record/history.js';
export { type Checkpoint, type CronRun, currentRun } from './jobs/run/cron-run.js';
export type { JobEvent, NotRun, Ran, RunOutcome, SkipReason } from './jobs/run/run-outcome.js';
export type { NewSchedule } from './jobs/schedule/override.js';
export type { ScheduleSpec } from './jobs/schedule/schedule.js';
export type { StoredSchedule } from './jobs/stored/stored-schedule.js';
export { LockModule } from './lock.module.js';
export type { LockOptions } from './locks/acquire/lock-request.js';
export type { LeaderCandidate, Leadership } from './locks/campaign.js';
export { currentLock } from './locks/critical-section.js';
export { DistributedLockService, type HeldLock } from './locks/distributed-lock.service.js';
export { type Election, LeaderElectionService } from './locks/leader-election.service.js';
export type { LockEvent } from './locks/lock-event.js';
export type { LockHandle, LockKey } from './locks/lock-handle.js';
export { ExclusiveCron, type JobDecorator } from './nest/decorators/exclusive-cron.decorator.js';
export { JobHandler } from './nest/decorators/job-handler.decorator.js';
export { LeaderElection } from './nest/decorators/leader-election.decorator.js';
export { WithLock } from './nest/decorators/with-lock.decorator.js';
export { SkippedRunInterceptor } from './nest/skipped-run.interceptor.js';
export type { StoreStatus } from './stores/client/store-client.js';
export { createStore } from './stores/generic/generic.store.js';
export type * from './stores/lock-store.js';
export type * from './stores/store-driver.js';
export type { Clock } from './util/clock.js';
