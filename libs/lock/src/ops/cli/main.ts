#!/usr/bin/env node
import { createInterface } from 'node:readline/promises';
import { parseArgs } from 'node:util';
import { resolveSettings } from '../../config/settings.js';
import { LockConfigError } from '../../errors.js';
import { ExclusiveJobsService } from '../../jobs/exclusive-jobs.service.js';
import { DistributedLockService } from '../../locks/distributed-lock.service.js';
import { openApp } from '../../nest/open-app.js';
import { messageOf, quote } from '../../util/text.js';
import { commands } from './commands.js';
import { schemaOf } from './schema.js';

const line = (usage: string, summary: string) => `  ${usage.padEnd(18)}${summary}`;
const HELP = `Usage: LOCK_URL=... exclusive-cron <command> [options]

${Object.entries(commands)
  .map(([name, { argument, summary }]) => line(argument ? `${name} <${argument}>` : name, summary))
  .join('\n')}
${line('schema [database]', "Print the store's and commitOnce's tables, for postgres, mysql or mongodb")}

${line('--json', 'Print JSON')}
${line('--yes, -y', 'Do not ask')}
${line('--limit <n>', 'History entries to show (20)')}
${line('--prefix <text>', 'In place of LOCK_PREFIX')}

Exit codes: 0 fine; 1 something needs attention, or was not done; 2 wrong usage or settings; 3 store unavailable.`;

const EXIT_CODES: Record<string, number> = { LOCK_CONFIG: 2, LOCK_STORE_UNAVAILABLE: 3 };
const flag = { type: 'boolean', default: false } as const;
const options = {
  json: flag,
  yes: { ...flag, short: 'y' },
  help: { ...flag, short: 'h' },
  limit: { type: 'string', default: '20' },
  prefix: { type: 'string' },
} as const;

async function ask(question: string): Promise<boolean> {
  if (!process.stdin.isTTY) {
    throw new LockConfigError('This command asks first, and there is no terminal: add --yes');
  }
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await terminal.question(`${question} [y/N] `).catch(() => '');
  terminal.close();
  return /^y(es)?$/i.test(answer.trim());
}

async function main(): Promise<number> {
  const { values, positionals } = parseArgs({ options, allowPositionals: true });
  const [name, ...rest] = positionals;
  if (values.help || !name || name === 'help') {
    console.log(HELP);
    return name || values.help ? 0 : 2;
  }
  if (name === 'schema') {
    const { store, commitOnce } = schemaOf(...rest);
    console.log(values.json ? JSON.stringify({ store, commitOnce }) : `${store}\n${commitOnce}`);
    return 0;
  }

  if (!Object.hasOwn(commands, name)) {
    throw new LockConfigError(`There is no command ${quote(name)}: see --help`);
  }
  const command = commands[name];
  if (rest.length !== (command.argument ? 1 : 0)) {
    throw new LockConfigError(
      `${name} takes ${command.argument ? `one ${command.argument}` : 'no argument'}: see --help`,
    );
  }
  const { prefix, target } = resolveSettings({ prefix: values.prefix });
  if (target?.kind === 'memory') {
    throw new LockConfigError(
      "Set LOCK_URL to the app's store: memory: cannot be reached from outside its process",
    );
  }

  const app = await openApp({ prefix }, { unlisted: true });
  try {
    const context = {
      jobs: app.get(ExclusiveJobsService),
      locks: app.get(DistributedLockService),
      prefix,
      limit: values.limit,
      confirm: values.yes ? async () => true : ask,
    };
    const { json, text, problem } = await command.run(context, rest[0]);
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
