import { Injectable, Logger } from '@nestjs/common';
import type { Observable } from 'rxjs';
import { EventChannel } from '../../util/event-channel.js';
import { logRecord } from '../../util/log-record.js';
import { messageOf, printable, quote } from '../../util/text.js';
import { diedHolding } from '../record/history.js';
import type { LogEntry, ScheduleChange } from '../record/job-record.js';
import { type Schedule, scheduleOf } from '../schedule/schedule.js';
import type { JobRun } from './job-run.js';
import { type JobEvent, type NotRun, outcomeOf, type Ran } from './run-outcome.js';

/** Says what happens to jobs: in `events`, and where it went wrong, in the log. Skips are logged by the interceptor. */
@Injectable()
export class JobEvents {
  /** The handler of a job that is a stored schedule. */
  handlerOf?: (key: string) => string | undefined;
  private readonly handlersStandingBy = new Set<string>();
  private readonly channel = new EventChannel<JobEvent>();
  private readonly logger = new Logger('ExclusiveCron');

  get stream(): Observable<JobEvent> {
    return this.channel.stream;
  }

  started(run: JobRun): void {
    if (!this.channel.observed) return;
    this.emit({ ...run.info, status: 'started', fencingToken: run.run.fencingToken });
  }

  ended(ran: Ran): void {
    const { key, scheduledAt, attempt, instance, status } = ran;
    if (status !== 'succeeded') {
      const line = `Job ${quote(key)} tick ${scheduledAt.toISOString()} attempt ${attempt} on ${quote(instance)}: ${status}`;
      const fields = { job: key, tick: scheduledAt, attempt, instance, outcome: status };
      if (status === 'handed-over') logRecord(this.logger, 'log', line, fields);
      else if (status === 'cancelled') logRecord(this.logger, 'warn', line, fields);
      else if (status === 'failed') {
        logRecord(this.logger, 'error', line, { ...fields, thrown: { error: ran.error } });
      } else logRecord(this.logger, 'error', `${line}; its effect is unknown`, fields);
    }
    this.emit(ran);
  }

  notRun(outcome: NotRun): void {
    this.emit(outcome);
  }

  /** What a write to the record brought to light: another's crash, missed ticks, a queued tick that was replaced, or a new schedule. */
  discovered(key: string, entry: LogEntry): void {
    if (entry.outcome === 'rescheduled') return this.rescheduled(key, entry);
    if (!('until' in entry)) return this.ended(outcomeOf(key, entry));
    const [scheduledAt, until] = [new Date(entry.tick), new Date(entry.until)];
    const [from, to] = [scheduledAt.toISOString(), until.toISOString()];
    const fields = { job: key, tick: scheduledAt, outcome: entry.outcome };
    if (entry.outcome === 'overlap') {
      logRecord(
        this.logger,
        'warn',
        `Job ${quote(key)} dropped queued tick ${from}: a later tick took its place`,
        fields,
      );
      return this.emit({ status: 'skipped', reason: 'overlap', key, scheduledAt });
    }
    const ticks = from === to ? `tick ${from}` : `ticks ${from} to ${to}`;
    const cause = entry.deadHolder ? diedHolding(entry.deadHolder) : 'no instance could run it in time';
    logRecord(this.logger, 'warn', `Job ${quote(key)} missed ${ticks}: ${cause}`, fields);
    this.emit({ status: 'missed', key, scheduledAt, until });
  }

  /** A record that cannot be read, or a bug. */
  cannotRun(key: string, error: unknown): void {
    logRecord(this.logger, 'error', `Job ${quote(key)} cannot run: ${printable(messageOf(error))}`, {
      job: key,
    });
  }

  /** At a shutdown that could not reach the store. */
  unrecorded(keys: string[]): void {
    for (const key of keys) {
      this.logger.error(
        `The end of job ${quote(key)} could not be recorded, so the fleet will take it for a crash`,
      );
    }
  }

  datePassed(key: string, date: number): void {
    this.logger.warn(
      `Job ${quote(key)} will not run here: its date, ${new Date(date).toISOString()}, has passed`,
    );
  }

  /** `chosenBy` is the instance whose schedule is in force. Unset, it comes from `reschedule` or `schedule`. */
  followsOther(
    key: string,
    { inForce, declared }: { inForce: Schedule; declared: Schedule },
    chosenBy?: string,
  ): void {
    const origin = chosenBy
      ? `from ${quote(chosenBy)}, which booted or called setTime later`
      : 'set with reschedule or schedule';
    this.logger.warn(
      `Job ${quote(key)} follows the fleet's schedule, ${inForce.toString()}, ${origin}. This instance's own is ${declared.toString()}`,
    );
  }

  /** Once for all the schedules of a handler. */
  standsBy(error: Error, handler?: string): void {
    if (handler && this.handlersStandingBy.has(handler)) return;
    if (handler) this.handlersStandingBy.add(handler);
    this.logger.error(error.message);
  }

  private emit(event: JobEvent): void {
    if (!this.channel.observed) return;
    const handler = this.handlerOf?.(event.key);
    this.channel.next(handler ? { ...event, handler } : event);
  }

  private rescheduled(key: string, { tick, from, to, dropped }: ScheduleChange): void {
    const line = `Job ${quote(key)} changed its schedule from ${scheduleOf(from).toString()} to ${scheduleOf(to).toString()}`;
    if (dropped === undefined) this.logger.log(line);
    else {
      const next = scheduleOf(to).next(tick);
      const instead =
        next === Infinity ? 'there is no next tick' : `the next tick is ${new Date(next).toISOString()}`;
      this.logger.warn(`${line}: tick ${new Date(dropped).toISOString()} will not run, and ${instead}`);
    }
    this.emit({ status: 'rescheduled', key, scheduledAt: new Date(tick), schedule: to });
  }
}
