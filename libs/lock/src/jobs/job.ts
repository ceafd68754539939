import type { NestInterceptor, Type } from '@nestjs/common';
import type { HandlerPolicy, JobPolicy } from './policy/job-options.js';
import type { CronRun } from './run/cron-run.js';
import type { Schedule } from './schedule/schedule.js';

export type JobBody = (run: CronRun) => unknown;

/** A job as a decorator or `register` describes it. */
export interface Job {
  policy: JobPolicy;
  /** The schedule that it starts with. */
  schedule: Schedule;
  /** `Class.method`, or `registered`. */
  name: string;
  body: JobBody;
  /** What its interceptors are told is being called. */
  handler: { type: Type; method: (...args: never[]) => unknown };
  interceptors: NestInterceptor[];
  /** It has `disabled: true`, so nobody expects it to run until it is started. */
  disabled?: boolean;
  /** True once the user has ended it in a way that gives no notice. */
  isCleared?: () => boolean;
}

/** A `@JobHandler` method: what all the stored schedules that name it have in common. */
export interface HandlerJob extends Pick<Job, 'name' | 'body' | 'handler' | 'interceptors'> {
  policy: HandlerPolicy;
}
