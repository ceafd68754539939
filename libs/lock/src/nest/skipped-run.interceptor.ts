import {
  type CallHandler,
  type ExecutionContext,
  Injectable,
  Logger,
  type NestInterceptor,
} from '@nestjs/common';
import { type Observable, tap } from 'rxjs';
import type { NotRun, RunOutcome, SkipReason } from '../jobs/run/run-outcome.js';
import { logRecord } from '../util/log-record.js';
import { printable, quote } from '../util/text.js';

/** Losing the race is normal. A tick that nobody ran is a warning, and one that needs a person an error. */
const LEVELS: Record<SkipReason, 'log' | 'warn' | 'error'> = {
  claimed: 'log',
  superseded: 'log',
  overlap: 'warn',
  paused: 'warn',
  missed: 'warn',
  'store-down': 'warn',
  'key-clash': 'error',
  'future-record': 'error',
  error: 'error',
};

/** Logs each tick that this instance did not run, in one line. */
@Injectable()
export class SkippedRunInterceptor implements NestInterceptor<RunOutcome, RunOutcome> {
  protected readonly logger = new Logger('ExclusiveCron');

  intercept(_context: ExecutionContext, next: CallHandler<RunOutcome>): Observable<RunOutcome> {
    return next.handle().pipe(
      tap((outcome) => {
        if ('reason' in Object(outcome)) this.log(outcome as NotRun);
      }),
    );
  }

  protected log({ status, key, scheduledAt, reason, holder, detail }: NotRun): void {
    const level = status === 'deferred' && reason === 'overlap' ? 'log' : LEVELS[reason];
    const verb = status === 'deferred' ? 'Deferred' : 'Skipped';
    logRecord(
      this.logger,
      level,
      `${verb} job ${quote(key)} tick ${scheduledAt.toISOString()}: ${reason}, holder ${holder ? quote(holder) : 'none'}${detail ? ` (${printable(detail)})` : ''}`,
      { job: key, tick: scheduledAt, outcome: reason },
    );
  }
}
