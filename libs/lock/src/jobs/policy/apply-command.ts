import { LockConfigError, LockTimeoutError } from '../../errors.js';
import { instanceOf } from '../../locks/lease/owner.js';
import { quote } from '../../util/text.js';
import { type JobRecord, NO_TICK, openClaim, type PendingRun } from '../record/job-record.js';
import { scheduleOf } from '../schedule/schedule.js';
import { MAX_PENDING, RecordUpdate } from './record-update.js';

export type Command =
  | { type: 'pause' | 'resume' | 'trigger' | 'forget' }
  /** `by` is the id of the instance that asks. */
  | { type: 'cancel'; by: string; waitingOnly?: boolean }
  /** `lastAttempt` is the highest that the history has of this tick: 0 if it was skipped, unset if it is not there. */
  | { type: 'rerun'; tick: number; lastAttempt?: number };

export interface CommandTarget {
  key: string;
  record: JobRecord;
  leaseExpired: boolean;
  now: number;
}

/** What an operator's command does to a record. It does no I/O, and throws if the command cannot be carried out. */
export function applyCommand(command: Command, target: CommandTarget): RecordUpdate | 'unchanged' | 'delete' {
  const { record } = target;
  switch (command.type) {
    case 'pause':
      return record.paused
        ? 'unchanged'
        : new RecordUpdate(record).set({ paused: true, pausedAt: Math.floor(target.now) });
    case 'resume':
      return record.paused ? resume(target) : 'unchanged';
    case 'trigger':
      return runAsSoonAsFree({ tick: NO_TICK, attempt: 1, manual: 'trigger', at: 0 }, target);
    case 'rerun':
      return rerun(command, target);
    case 'cancel':
      return cancel(command, target);
    case 'forget':
      return forget(target);
  }
}

/** Accounts for the ticks of the pause here, because no instance may have been up to do it. */
function resume({ record, now }: CommandTarget): RecordUpdate {
  const update = new RecordUpdate(record).set({ paused: undefined, pausedAt: undefined });
  const schedule = scheduleOf(record.schedule);
  const firstOwed = schedule.next(Math.max(record.tick, record.since));
  const first = Math.max(firstOwed, schedule.next(record.pausedAt ?? 0));
  if (first > now) return update;
  const last = schedule.latest(first, now);
  if (first === firstOwed) return update.set({ tick: last }).skip('paused', first, last);
  // Ticks from before the pause may yet be caught up, so `tick` cannot move past them.
  const pauses = [...(record.pausesAhead ?? []), { outcome: 'paused' as const, tick: first, until: last }];
  return update.set({ pausesAhead: pauses.slice(-MAX_PENDING) });
}

function rerun({ tick, lastAttempt }: { tick: number; lastAttempt?: number }, target: CommandTarget) {
  const { key, record } = target;
  const isTick = tick > NO_TICK && scheduleOf(record.schedule).next(tick - 1) === tick;
  const isPastTick = isTick && tick <= record.tick;
  if (lastAttempt === undefined && isTick && !isPastTick && tick <= target.now) {
    throw new LockConfigError(
      `Tick ${quote(new Date(tick))} of job ${quote(key)} is still owed. Start an instance: it runs the tick or reports it as missed, and then it can be run again`,
    );
  }
  if (lastAttempt === undefined && !isPastTick) {
    throw new LockConfigError(`${quote(new Date(tick))} is not a past tick of job ${quote(key)}`);
  }
  // An attempt may have begun since the history was read.
  const lastClaimed = record.claim?.tick === tick ? record.claim.attempt : 0;
  const attempt = Math.max(lastAttempt ?? 0, lastClaimed) + 1;
  return runAsSoonAsFree({ tick, attempt, manual: 'rerun', at: 0 }, target);
}

/** Asked twice before it could run, as by a double click, it runs once. If it is waiting as a retry, it stops waiting. */
function runAsSoonAsFree(run: PendingRun, { key, record }: CommandTarget): RecordUpdate | 'unchanged' {
  const update = new RecordUpdate(record);
  const waiting = update.pending.find(({ tick }) => tick === run.tick);
  if (waiting?.manual && waiting.at === 0) return 'unchanged';
  if (waiting) {
    const hurried = { ...waiting, manual: run.manual, at: 0, queued: undefined };
    return update.set({ due: update.pending.map((other) => (other === waiting ? hurried : other)) });
  }
  if (update.pending.length >= MAX_PENDING) {
    throw new LockTimeoutError(key, undefined, `already has ${MAX_PENDING} runs waiting`);
  }
  return update.set({ due: [...update.pending, run] });
}

/** The claim stays open: its holder ends it when the body has ended. */
function cancel(
  { by, waitingOnly }: { by: string; waitingOnly?: boolean },
  { record, now }: CommandTarget,
): RecordUpdate | 'unchanged' {
  const update = new RecordUpdate(record);
  const running = openClaim(record);
  const hasRunToStop = running && !running.cancelled && !running.lockOnly && !waitingOnly;
  const unwritten = unwrittenTick(record, now);
  if (unwritten) {
    update.set({ tick: unwritten, due: [...update.pending, { tick: unwritten, attempt: 1, at: 0 }] });
  }
  if (!hasRunToStop && update.pending.length === 0) return 'unchanged';
  if (hasRunToStop) update.set({ claim: { ...running, cancelled: true } });
  // A trigger that has not started has no tick to account for.
  for (const waiting of update.pending) if (waiting.tick !== NO_TICK) update.addCancelled(waiting, by, now);
  return update.set({ due: undefined });
}

/** A stored schedule's tick that is due, and so far waits for room only in an instance's memory. */
function unwrittenTick(record: JobRecord, now: number): number | undefined {
  if (!record.version || record.paused || record.running) return undefined;
  const schedule = scheduleOf(record.schedule);
  const owed = schedule.next(record.tick);
  return owed <= now && now < schedule.next(owed) ? owed : undefined;
}

function forget({ key, record, leaseExpired }: CommandTarget): 'delete' {
  const running = openClaim(record);
  // The record is the running job's lock.
  if (running && !leaseExpired) {
    throw new LockTimeoutError(
      key,
      instanceOf(running.owner),
      'is running: pause it and wait for the run to end',
    );
  }
  return 'delete';
}
