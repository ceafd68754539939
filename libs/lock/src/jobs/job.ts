import type { NestInterceptor } from '@nestjs/common';
import type { CronRun } from './cron-run.js';
import type { Handler } from './intercept.js';
import type { JobPolicy } from './job-options.js';
import type { Schedule } from './schedule.js';

/** A job as a decorator or `register` describes it. */
export interface Job {
  policy: JobPolicy;
  schedule: Schedule;
  /** `Class.method`, or `registered`. */
  name: string;
  handler: Handler;
  interceptors: NestInterceptor[];
  body: (run: CronRun) => unknown;
  /** True once the user has ended it in a way that gives no notice. */
  cancelled?(): boolean;
}
