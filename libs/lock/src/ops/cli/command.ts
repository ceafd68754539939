import type { Settings } from '../../config/settings.js';
import type { ExclusiveJobsService } from '../../jobs/exclusive-jobs.service.js';
import type { DistributedLockService } from '../../locks/distributed-lock.service.js';
import type { Flags } from './flags.js';

export interface Context {
  jobs: ExclusiveJobsService;
  locks: DistributedLockService;
  settings: Settings;
  flags: Flags;
  confirm(question: string): Promise<boolean>;
  /** Says something before the result, apart from it. */
  note(text: string): void;
}

export interface Result {
  json: unknown;
  text: string;
  /** Exit code 1. */
  problem?: boolean;
}

export interface Command {
  /** `<needed>` or `[optional]`. */
  arguments?: string[];
  /** Those that it takes besides the common ones. */
  flags?: (keyof Flags)[];
  summary: string;
  run(context: Context, ...given: string[]): Promise<Result>;
}

export const declined: Result = { json: { done: false }, text: 'Nothing changed.', problem: true };
