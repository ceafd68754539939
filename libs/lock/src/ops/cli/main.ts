#!/usr/bin/env node
import { readFileSync } from 'node:fs';
import { createInterface } from 'node:readline/promises';
import { parseEnv } from 'node:util';
import { MAX_HISTORY, resolveSettings } from '../../config/settings.js';
import { LockConfigError } from '../../errors.js';
import { ExclusiveJobsService } from '../../jobs/exclusive-jobs.service.js';
import { DistributedLockService } from '../../locks/distributed-lock.service.js';
import { openApp } from '../../nest/open-app.js';
import { messageOf, printable, quote } from '../../util/text.js';
import type { Command } from './command.js';
import { dashboardCommand } from './dashboard-command.js';
import { COMMON_FLAGS, FLAGS, type Flags, parseCommandLine } from './flags.js';
import { schemaOf } from './schema.js';
import { showCommands } from './show-commands.js';
import { steerCommands } from './steer-commands.js';
import { storeCommands } from './store-commands.js';

const commands: Record<string, Command> = {
  ...showCommands,
  ...steerCommands,
  ...storeCommands,
  dashboard: dashboardCommand,
};

const line = (usage: string[], summary: string) => `  ${usage.join(' ').padEnd(22)}${summary}`;
const HELP = [
  'Usage: LOCK_URL=... exclusive-cron <command> [options]\n',
  ...Object.entries(commands).map(([name, command]) =>
    line([name, ...(command.arguments ?? [])], command.summary),
  ),
  line(['schema [database]'], "Print the store's and commitOnce's tables, for postgres, mysql or mongodb\n"),
  ...Object.entries(FLAGS).map(([name, flag]) =>
    line([`--${name}`, 'value' in flag ? `<${flag.value}>` : ''], flag.summary),
  ),
  '\nExit codes: 0 fine; 1 something needs attention, or was not done; 2 wrong usage or settings; 3 store unavailable.',
].join('\n');

const EXIT_CODES: Record<string, number> = { LOCK_CONFIG: 2, LOCK_STORE_UNAVAILABLE: 3 };

async function ask(question: string): Promise<boolean> {
  if (!process.stdin.isTTY) {
    throw new LockConfigError('This command asks first, and there is no terminal: add --yes');
  }
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await terminal.question(`${question} [y/N] `).catch(() => '');
  terminal.close();
  return /^y(es)?$/i.test(answer.trim());
}

function commandOf(name: string, given: string[], flags: Flags): Command {
  if (!Object.hasOwn(commands, name)) {
    throw new LockConfigError(`There is no command ${quote(name)}: see --help`);
  }
  const command = commands[name];
  const { arguments: expected = [], flags: allowed = [] } = command;
  if (given.length > expected.length || given.length < expected.filter((one) => one.startsWith('<')).length) {
    throw new LockConfigError(`${name} takes ${expected.join(' ') || 'no argument'}: see --help`);
  }
  const stray = Object.keys(flags).find((flag) => ![...COMMON_FLAGS, ...allowed].includes(flag));
  if (stray) throw new LockConfigError(`${name} does not take --${stray}: see --help`);
  return command;
}

function loadEnvFile(path: string): void {
  try {
    // Not `process.loadEnvFile`: it loses the first line after a byte order mark, and lets an empty variable win.
    const variables = parseEnv(new TextDecoder().decode(readFileSync(path)));
    for (const [name, value] of Object.entries(variables)) process.env[name] ||= value;
  } catch (error) {
    throw new LockConfigError(`--env-file cannot be read: ${messageOf(error)}`);
  }
}

async function main(): Promise<number> {
  const { values, positionals } = parseCommandLine();
  const [name, ...rest] = positionals;
  if (values.help || !name || name === 'help') {
    console.log(HELP);
    return name || values.help ? 0 : 2;
  }
  if (values['env-file'] !== undefined) loadEnvFile(values['env-file']);
  if (name === 'schema') {
    const { store, commitOnce } = schemaOf(...rest);
    console.log(values.json ? JSON.stringify({ store, commitOnce }) : `${store}\n${commitOnce}`);
    return 0;
  }

  const command = commandOf(name, rest, values);
  const settings = resolveSettings({ prefix: values.prefix });
  if (settings.target?.kind === 'memory') {
    throw new LockConfigError(
      "Set LOCK_URL to the app's store: memory: cannot be reached from outside its process",
    );
  }

  // The app may keep more history than the default, and an entry that a command adds must not trim it.
  const app = await openApp({ prefix: settings.prefix, historyLimit: MAX_HISTORY }, { unlisted: true });
  try {
    const context = {
      jobs: app.get(ExclusiveJobsService),
      locks: app.get(DistributedLockService),
      settings,
      flags: values,
      note: (text: string) => console.error(printable(text)),
      confirm: values.yes ? async () => true : ask,
    };
    const { json, text, problem } = await command.run(context, ...rest);
    console.log(values.json ? JSON.stringify(json, null, 2) : text);
    return context.locks.status().error ? 3 : Number(problem === true);
  } finally {
    await app.close();
  }
}

main().then(
  (code) => (process.exitCode = code),
  (error: { code?: string }) => {
    const { code = '' } = error;
    console.error(
      process.argv.includes('--json') ? JSON.stringify({ code, error: messageOf(error) }) : messageOf(error),
    );
    process.exitCode = EXIT_CODES[code] ?? (code.startsWith('ERR_PARSE_ARGS') ? 2 : 1);
  },
);
