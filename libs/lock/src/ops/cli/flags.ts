import { parseArgs } from 'node:util';

const SWITCH = { type: 'boolean' } as const;
const text = (value: string) => ({ type: 'string', value }) as const;

export const FLAGS = {
  failed: { ...SWITCH, summary: 'history: only what went wrong. rerun: the latest tick that did' },
  since: { ...text('time'), summary: 'history: from a date, or a time ago such as 24h' },
  limit: { ...text('n'), summary: 'history: entries to show (20)' },
  wait: { ...SWITCH, summary: 'trigger, rerun: follow the run to its outcome' },
  waiting: { ...SWITCH, summary: 'cancel: leave the current run alone' },
  cron: { ...text('expression'), summary: 'reschedule: the new schedule, in quotes' },
  'time-zone': { ...text('name'), summary: 'reschedule: its zone, if not the one that the job has' },
  every: { ...text('duration'), summary: 'reschedule: an interval instead' },
  reset: { ...SWITCH, summary: 'reschedule: back to the schedule in the code' },
  port: { ...text('n'), summary: 'dashboard: the port (any free one)' },
  'read-only': { ...SWITCH, summary: 'dashboard: only show' },
  json: { ...SWITCH, summary: 'Print JSON' },
  yes: { ...SWITCH, short: 'y', summary: 'Do not ask' },
  prefix: { ...text('text'), summary: 'In place of LOCK_PREFIX' },
  'env-file': { ...text('path'), summary: 'Load variables from this file, such as .env' },
  help: { ...SWITCH, short: 'h', summary: 'Print this' },
} as const;

/** Every command takes these. */
export const COMMON_FLAGS = ['json', 'yes', 'prefix', 'env-file', 'help'];

export const parseCommandLine = () => parseArgs({ options: FLAGS, allowPositionals: true });

export type Flags = ReturnType<typeof parseCommandLine>['values'];
