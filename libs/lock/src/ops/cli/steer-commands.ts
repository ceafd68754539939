import { LockConfigError } from '../../errors.js';
import type { NewSchedule } from '../../jobs/schedule/override.js';
import { printable, quote } from '../../util/text.js';
import { act, type Action, statusOfJob } from '../actions.js';
import { lastTickOf } from '../time-text.js';
import { type Command, type Context, declined, type Result } from './command.js';
import type { Flags } from './flags.js';
import { FOLLOWED_ENTRIES, followRun } from './follow-run.js';

async function steer({ jobs }: Context, key: string, action: Action): Promise<Result> {
  const { text, problem = false } = await act(jobs, key, action);
  const sentence = printable(`Job ${quote(key)} ${text}.`);
  return { json: { key, done: !problem, text: sentence }, text: sentence, problem };
}

/** A trigger, or with `tick` a rerun. */
async function start(context: Context, key: string, tick?: Date): Promise<Result> {
  const before = await statusOfJob(context.jobs, key, FOLLOWED_ENTRIES);
  const result = await steer(context, key, tick ? { type: 'rerun', tick } : { type: 'trigger' });
  if (!tick && before.failure) {
    context.note(
      `A trigger is a new tick, so commitOnce lets it commit again. To recover tick ${lastTickOf(before.failure).toISOString()}, use rerun --failed instead.`,
    );
  }
  if (!context.flags.wait) return result;

  const entry = await followRun(context, { tick, before });
  if (!entry) {
    return { json: { key, outcome: 'cancelled' }, text: 'It was cancelled before it began.', problem: true };
  }
  const { scheduledAt, attempt, instance, outcome, error } = entry;
  const text = `Job ${quote(key)} tick ${scheduledAt.toISOString()} attempt ${attempt} on ${quote(instance)}: ${outcome}`;
  return {
    json: { key, ...entry },
    text: printable(error ? `${text}: ${error}` : text),
    problem: outcome !== 'succeeded',
  };
}

/** Without a zone it could be taken for another tick of the job, which would then run again. */
function parseTick(text: string): Date {
  const tick = new Date(text);
  if (!Number.isNaN(tick.getTime()) && /\d:\d\d.*(Z|UTC|GMT|[+-]\d\d?(:?\d\d)?)$/i.test(text.trim())) {
    return tick;
  }
  throw new LockConfigError(
    `Give the tick with its zone, as history shows it (2027-03-01T02:00:00Z), not ${quote(text)}`,
  );
}

function scheduleFrom({ cron, every, reset, 'time-zone': timeZone }: Flags): NewSchedule | null {
  if ([cron, every, reset].filter((flag) => flag !== undefined).length !== 1 || (reset && timeZone)) {
    throw new LockConfigError('reschedule takes --cron with an optional --time-zone, or --every, or --reset');
  }
  return reset ? null : ({ cron, every, timeZone } as NewSchedule);
}

export const steerCommands: Record<string, Command> = {
  rerun: {
    arguments: ['<job>', '[tick]'],
    flags: ['failed', 'wait'],
    summary: 'Run a past tick again, as the same tick',
    async run(context, key, tick?: string) {
      if ((tick === undefined) === !context.flags.failed) {
        throw new LockConfigError('rerun takes either a tick or --failed');
      }
      if (tick !== undefined) return start(context, key, parseTick(tick));
      const [failure] = await context.jobs.failures({ key, limit: 1 });
      if (failure) return start(context, key, lastTickOf(failure));
      await statusOfJob(context.jobs, key);
      return {
        ...declined,
        text: `Job ${quote(key)} has no tick that went wrong, other than any that has since succeeded or is running.`,
      };
    },
  },

  trigger: {
    arguments: ['<job>'],
    flags: ['wait'],
    summary: 'Run it now, as a new tick. To recover a tick that failed, use rerun',
    run: (context, key) => start(context, key),
  },

  cancel: {
    arguments: ['<job>'],
    flags: ['waiting'],
    summary: 'Stop its current run, and drop the runs that wait',
    run: (context, key) =>
      steer(context, key, { type: 'cancel', waitingOnly: context.flags.waiting === true }),
  },

  pause: {
    arguments: ['<job>'],
    summary: 'Stop its ticks on every instance',
    run: (context, key) => steer(context, key, { type: 'pause' }),
  },

  resume: {
    arguments: ['<job>'],
    summary: 'Undo pause',
    run: (context, key) => steer(context, key, { type: 'resume' }),
  },

  reschedule: {
    arguments: ['<job>'],
    flags: ['cron', 'time-zone', 'every', 'reset'],
    summary: 'Give it another schedule, for the whole fleet',
    run: (context, key) => steer(context, key, { type: 'reschedule', schedule: scheduleFrom(context.flags) }),
  },

  unschedule: {
    arguments: ['<job>'],
    summary: 'Remove a stored schedule and its history (asks first)',
    async run(context, key) {
      await statusOfJob(context.jobs, key);
      const isConfirmed = await context.confirm(
        `Remove the stored schedule ${quote(key)}, its data and its history?`,
      );
      return isConfirmed ? steer(context, key, { type: 'unschedule' }) : declined;
    },
  },

  forget: {
    arguments: ['<job>'],
    summary: "Drop a retired job's record and history (asks first)",
    async run(context, key) {
      await statusOfJob(context.jobs, key);
      if (!(await context.confirm(`Drop the record, pause and history of job ${quote(key)}?`))) {
        return declined;
      }
      await context.jobs.forget(key);
      return { json: { key, done: true }, text: `Job ${quote(key)} is forgotten.` };
    },
  },
};
