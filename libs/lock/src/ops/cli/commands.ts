import ms from 'ms';
import { JobNotFoundError } from '../../errors.js';
import type { ExclusiveJobsService } from '../../jobs/exclusive-jobs.service.js';
import type { DistributedLockService } from '../../locks/distributed-lock.service.js';
import type { Finding } from '../../stores/lock-store.js';
import { quote } from '../../util/text.js';
import { needsAttention, scheduleInWords, scheduleOrError, stateOf } from '../in-words.js';
import { table } from './table.js';

export interface Context {
  jobs: ExclusiveJobsService;
  locks: DistributedLockService;
  prefix: string;
  limit: string;
  confirm(question: string): Promise<boolean>;
}

export interface Result {
  json: unknown;
  text: string;
  /** Exit code 1. */
  problem?: boolean;
}

interface Command {
  argument?: string;
  summary: string;
  run(context: Context, argument: string): Promise<Result>;
}

const declined: Result = { json: { done: false }, text: 'Nothing changed.', problem: true };
const done = (key: string, text: string): Result => ({
  json: { key, done: true },
  text: `Job ${quote(key)} ${text}.`,
});

export const commands: Record<string, Command> = {
  status: {
    summary: 'Every job: state, holder, last outcome and next tick',
    async run({ jobs, prefix }) {
      const all = await jobs.list();
      const rows = all
        .toSorted((a, b) => Number(needsAttention(b)) - Number(needsAttention(a)))
        .map((job) => ({
          job: job.key,
          state: stateOf(job),
          'last outcome': job.last?.outcome,
          'last tick': job.last?.until ?? job.last?.scheduledAt,
          instance: job.holder ?? job.last?.instance,
          'next tick': job.paused ? undefined : job.nextTick,
          schedule: scheduleOrError(job),
        }));
      return {
        json: all,
        text: table(rows, `No jobs under the prefix ${quote(prefix)}.`),
        problem: all.some(needsAttention),
      };
    },
  },

  history: {
    argument: 'job',
    summary: 'Its ticks, newest first',
    async run({ jobs, limit }, key) {
      const entries = await jobs.history(key, { limit: Number(limit) });
      const rows = entries.map(
        ({
          scheduledAt,
          until,
          outcome,
          instance,
          attempt,
          startedAt,
          endedAt,
          manual,
          guarded,
          error,
          schedule,
        }) => ({
          tick: scheduledAt,
          outcome,
          instance,
          attempt,
          took: endedAt && ms(Number(endedAt) - Number(startedAt)),
          note: [
            until && until > scheduledAt && `through ${until.toISOString()}`,
            manual && 'manual',
            guarded === false && 'unguarded',
            error,
            schedule && scheduleInWords(schedule),
          ]
            .filter(Boolean)
            .join('; '),
        }),
      );
      return { json: entries, text: table(rows, 'It has had no tick yet.') };
    },
  },

  locks: {
    summary: 'Held locks and their holders',
    async run({ locks }) {
      const held = await locks.list();
      return {
        json: held,
        text: table(
          held.map(({ key, holder, expiresIn }) => ({ key, holder, 'expires in': ms(expiresIn) })),
          'No locks are held.',
        ),
      };
    },
  },

  pause: {
    argument: 'job',
    summary: 'Stop it on every instance',
    run: ({ jobs }, key) => jobs.pause(key).then(() => done(key, 'is paused; a run in progress will finish')),
  },

  resume: {
    argument: 'job',
    summary: 'Undo pause',
    run: ({ jobs }, key) => jobs.resume(key).then(() => done(key, 'is resumed')),
  },

  trigger: {
    argument: 'job',
    summary: 'Have one instance run it now',
    run: ({ jobs }, key) =>
      jobs.trigger(key).then(() => done(key, 'will run as soon as an instance is free to; see history')),
  },

  forget: {
    argument: 'job',
    summary: "Drop a retired job's record and history (asks first)",
    async run(context, key) {
      if ((await context.jobs.list({ keys: [key] })).length === 0) throw new JobNotFoundError(key);
      if (!(await context.confirm(`Drop the record, pause and history of job ${quote(key)}?`))) {
        return declined;
      }
      await context.jobs.forget(key);
      return done(key, 'is forgotten');
    },
  },

  release: {
    argument: 'key',
    summary: 'Take a lock from its holder (asks first)',
    async run(context, key) {
      const holders = [
        ...new Set(
          (await context.locks.list()).filter((lock) => lock.key === key).map(({ holder }) => holder),
        ),
      ];
      if (!holders.length) {
        return {
          json: { key, released: 0 },
          text: `Nobody holds the lock ${quote(key)}. A job is not a lock: see status.`,
          problem: true,
        };
      }
      if (
        !(await context.confirm(
          `Take ${quote(key)} from ${holders.map(quote).join(', ')}? Work there may go on until its next renewal.`,
        ))
      ) {
        return declined;
      }
      // Only from those named: the lock may have changed hands during the question.
      let released = 0;
      for (const holder of holders) released += await context.locks.forceRelease(key, holder);
      const text = released
        ? `Released ${quote(key)}. Its holder is told at its next renewal, and the next one gets a higher token.`
        : 'That holder no longer has it.';
      return { json: { key, released }, text, problem: !released };
    },
  },

  doctor: {
    summary: 'Check grants, latency, clocks, eviction, persistence, replication and notifications',
    async run({ locks }) {
      const { store, error } = await locks.ping();
      const findings: Finding[] = [
        { check: 'reachability', level: error ? 'fail' : 'ok', detail: error ?? store },
      ];
      // A store that grants nothing may still answer, and its settings may say why.
      const settings = await locks
        .diagnose()
        .catch((failure: unknown) => (error ? undefined : Promise.reject(failure)));
      if (settings) {
        const { latency, clockOffset } = locks.status();
        findings.push(
          { check: 'latency', level: latency > 100 ? 'warn' : 'ok', detail: `${latency.toFixed(1)} ms` },
          {
            check: 'clock offset',
            level: Math.abs(clockOffset) > 1000 ? 'warn' : 'ok',
            detail: `this machine is ${Math.round(clockOffset)} ms from the store, whose clock decides the ticks`,
          },
          ...settings,
        );
      }
      return {
        json: findings,
        text: table(
          findings.map(({ check, level, detail }) => ({ check, result: level, detail })),
          '',
        ),
        problem: findings.some(({ level }) => level === 'fail'),
      };
    },
  },
};
