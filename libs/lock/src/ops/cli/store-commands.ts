import type { Finding } from '../../stores/lock-store.js';
import { quote } from '../../util/text.js';
import { type Command, declined } from './command.js';
import { table } from './table.js';

export const storeCommands: Record<string, Command> = {
  release: {
    arguments: ['<key>'],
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
