export type { Clock } from './clock.js';
export type { Duration } from './config/duration.js';
export type { LockModuleOptions } from './config/options.js';
export {
  LockConfigError,
  LockLostError,
  LockStoreUnavailableError,
  LockTimeoutError,
  type LossReason,
  type OutageReason,
} from './errors.js';
export { commitOnce, CommitRefusedError, type Query } from './jobs/commit-once.js';
export { type CronRun, currentRun } from './jobs/cron-run.js';
export { ExclusiveCron } from './jobs/exclusive-cron.decorator.js';
export {
  ExclusiveJobsService,
  JobNotFoundError,
  type JobRegistration,
  type ListOptions,
} from './jobs/exclusive-jobs.service.js';
export type { JobOptions } from './jobs/job-options.js';
export type { HistoryEntry, JobStatus } from './jobs/job-status.js';
export type { JobEvent, NotRun, Ran, RunOutcome, SkipReason } from './jobs/run-outcome.js';
export type { ScheduleSpec } from './jobs/schedule.js';
export { SkippedRunInterceptor } from './jobs/skipped-run.interceptor.js';
export { LockModule } from './lock.module.js';
export { DistributedLockService, type HeldLock } from './locks/distributed-lock.service.js';
export {
  type Election,
  type LeaderCandidate,
  LeaderElection,
  LeaderElectionService,
  type Leadership,
} from './locks/leader-election.service.js';
export type { LockEvent } from './locks/lock-event.js';
export type { LockHandle, LockKey } from './locks/lock-handle.js';
export type { LockOptions } from './locks/lock-plan.js';
export { currentLock, WithLock } from './locks/with-lock.decorator.js';
export type * from './stores/lock-store.js';
export type { StoreStatus } from './stores/stores.js';
