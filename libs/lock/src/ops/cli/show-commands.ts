import { validate, wholeNumber } from '../../config/rules.js';
import { MAX_HISTORY } from '../../config/settings.js';
import { LockConfigError } from '../../errors.js';
import type { JobStatus } from '../../jobs/job-status.js';
import type { HistoryEntry } from '../../jobs/record/history.js';
import { quote } from '../../util/text.js';
import { statusOfJob } from '../actions.js';
import {
  clockInWords,
  needsAttention,
  problemsOf,
  scheduleInWords,
  stateOf,
  waitingInWords,
  zoneOf,
} from '../in-words.js';
import { durationText, lastTickOf, timeText } from '../time-text.js';
import type { Command, Context, Result } from './command.js';
import type { Flags } from './flags.js';
import { table } from './table.js';

const limitOf = ({ limit = '20' }: Flags) => validate(wholeNumber(1, MAX_HISTORY), limit, () => '--limit');
const moreNote = (count: number, flags: Flags) =>
  count === limitOf(flags) ? '\nThere may be more: raise --limit.' : '';

/** Times are in UTC, so a tick is also shown as the job's schedule means it. */
function inJobsZone(tick: Date | undefined, job: JobStatus): string | undefined {
  const zone = zoneOf(job);
  return tick && zone && zone !== 'UTC' ? timeText(tick, zone) : undefined;
}

function noteOn({ scheduledAt, until, manual, guarded, error, schedule }: HistoryEntry): string {
  const notes = [
    until && until > scheduledAt && `through ${until.toISOString()}`,
    manual && 'manual',
    guarded === false && 'unguarded',
    error,
    schedule && scheduleInWords(schedule),
  ];
  return notes.filter(Boolean).join('; ');
}

const historyRow = (entry: HistoryEntry, job?: JobStatus) => ({
  tick: entry.scheduledAt,
  "in job's zone": job && inJobsZone(entry.scheduledAt, job),
  outcome: entry.outcome as string,
  instance: entry.instance,
  attempt: entry.attempt,
  started: entry.startedAt,
  took: entry.startedAt && entry.endedAt && durationText(Number(entry.endedAt) - Number(entry.startedAt)),
  note: noteOn(entry),
});

async function historyOfJob({ jobs, flags }: Context, key: string): Promise<Result> {
  const { failed, since } = flags;
  const entries = await jobs.history(key, { failed, since, limit: limitOf(flags) });
  const job = await statusOfJob(jobs, key);
  const rows = entries.map((entry) => historyRow(entry, job));
  if (job.owed) rows.unshift({ ...historyRow({ ...job.owed, outcome: 'missed' }, job), outcome: 'owed' });
  const none = failed || since ? 'Nothing in its history matches.' : 'It has had no tick yet.';
  const waiting = job.waiting.map((run) => `Waiting: ${waitingInWords(job, run)}\n`).join('');
  return { json: entries, text: waiting + table(rows, none) + moreNote(entries.length, flags) };
}

async function failuresOfFleet({ jobs, flags, settings }: Context): Promise<Result> {
  const { since } = flags;
  const failures = await jobs.failures({ since, limit: limitOf(flags) });
  const statuses = await jobs.list({ keys: [...new Set(failures.map(({ key }) => key))] });
  const rows = failures.map((failure) => ({
    job: failure.key,
    ...historyRow(
      failure,
      statuses.find(({ key }) => key === failure.key),
    ),
  }));
  const text = table(rows, 'No tick is left that went wrong.') + moreNote(rows.length, flags);
  if ((await jobs.instances()).length > 0) return { json: failures, text };
  const warning = `No instance is alive under the prefix ${quote(settings.prefix)}, so ticks may be owed: see status.`;
  return { json: failures, text: `${text}\n${warning}`, problem: true };
}

export const showCommands: Record<string, Command> = {
  status: {
    arguments: ['[start-of-key]'],
    summary: 'Every job, or those whose keys start so, and what is wrong with any',
    async run({ jobs, locks, settings: { prefix } }, start?: string) {
      const all = await jobs.list({ prefix: start });
      if (all.length === 0 && start) {
        return { json: all, text: `No job has a key that starts with ${quote(start)}.`, problem: true };
      }
      if (all.length === 0) {
        const isInUse = (await jobs.instances()).length > 0;
        const where = `under the prefix ${quote(prefix)} in ${locks.status().store}`;
        const text = isInUse
          ? `No jobs ${where}.`
          : `No job and no instance ${where}. Check LOCK_PREFIX and LOCK_URL.`;
        return { json: all, text, problem: !isInUse };
      }
      const sorted = all.toSorted((a, b) => Number(needsAttention(b)) - Number(needsAttention(a)));
      const rows = sorted.map((job) => {
        const last = job.failure ?? job.last;
        const nextTick = job.paused ? undefined : job.nextTick;
        return {
          job: job.key,
          state: stateOf(job),
          'last outcome': last?.outcome,
          'last tick': last && lastTickOf(last),
          instance: job.holder ?? last?.instance,
          'next tick': nextTick,
          "in job's zone": inJobsZone(nextTick, job),
          schedule: job.error ? undefined : scheduleInWords(job.schedule),
        };
      });
      const notes = sorted.flatMap((job) =>
        [...problemsOf(job), ...job.waiting.map((run) => `Waiting: ${waitingInWords(job, run)}`)].map(
          (text) => ({
            job: job.key,
            note: text,
          }),
        ),
      );
      const text = [table(rows, ''), table(notes, '')].filter(Boolean).join('\n\n');
      return { json: all, text, problem: all.some(needsAttention) };
    },
  },

  history: {
    arguments: ['[job]'],
    flags: ['failed', 'since', 'limit'],
    summary: "A job's ticks, newest first. With --failed and no job: every tick that is still wrong",
    run(context, key?: string) {
      if (key !== undefined) return historyOfJob(context, key);
      if (context.flags.failed) return failuresOfFleet(context);
      throw new LockConfigError('history takes a job, or --failed for those of all jobs');
    },
  },

  instances: {
    summary: 'The live instances, with their clocks and what they run',
    async run({ jobs, settings: { prefix } }) {
      const instances = await jobs.instances();
      const rows = instances.map(
        ({ instance, app, environment, bootedAt, clockOffset, jobs: keys, handlers }) => ({
          instance,
          app,
          environment,
          booted: bootedAt,
          clock: clockInWords(clockOffset),
          jobs: keys.length,
          handlers: handlers.join(', ') || undefined,
        }),
      );
      const none = `No instance is alive under the prefix ${quote(prefix)}.`;
      return { json: instances, text: table(rows, none), problem: instances.length === 0 };
    },
  },

  locks: {
    summary: 'Held locks, their holders, and since when',
    async run({ locks }) {
      const held = await locks.list();
      const rows = held.map(({ key, holder, since, expiresIn }) => ({
        key,
        holder,
        since,
        'expires in': durationText(expiresIn),
      }));
      return { json: held, text: table(rows, 'No locks are held.') };
    },
  },
};
