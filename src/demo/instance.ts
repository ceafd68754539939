import { type ChildProcess, spawn } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { devNull } from 'node:os';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';

const SKEW_CLOCK = new URL('../../libs/dev-servers/src/skew-clock.js', import.meta.url).href;
const LOG_LINE = /(LOG|WARN|ERROR) \[(\w+)\] (.*)/;
const DATE_AND_TIME = /\d{4}-\d\d-\d\dT([\d:]+)\.\d+Z/g;
const SHOWN = ['BoostExpiryService', 'MessageCleanupService', 'ExclusiveCron'];

/** One real process of the sample app, with a wrong clock. It passes on what its jobs log. */
export class Instance extends EventEmitter<{ line: [text: string] }> {
  /** Its URL, once it has booted. */
  readonly ready: Promise<string>;
  private readonly child: ChildProcess;
  private readonly exited: Promise<unknown>;

  constructor(
    readonly name: string,
    entry: URL,
    env: NodeJS.ProcessEnv,
  ) {
    super();
    const inherited = Object.fromEntries(
      Object.entries(process.env).filter(([variable]) => !variable.startsWith('LOCK_')),
    );
    const child = (this.child = spawn(process.execPath, ['--import', SKEW_CLOCK, fileURLToPath(entry)], {
      env: { ...inherited, ...env, ENV_FILE: devNull, LOCK_INSTANCE_ID: name, PORT: '0', NO_COLOR: '1' },
      stdio: ['ignore', 'pipe', 'pipe'],
    }));
    this.exited = once(child, 'exit');
    process.on('exit', () => child.kill('SIGKILL'));

    let output = '';
    this.ready = new Promise((resolve, reject) => {
      for (const input of [child.stdout, child.stderr]) {
        createInterface({ input }).on('line', (line) => {
          output = `${output}${line}\n`.slice(-4000);
          const [, level, context, text] = LOG_LINE.exec(line) ?? [];
          if (text?.startsWith('Listening on ')) resolve(text.slice('Listening on '.length));
          else if (SHOWN.includes(context) || level === 'ERROR') this.emit('line', text);
        });
      }
      void this.exited.then(() => reject(new Error(`Instance ${name} ended:\n${output}`)));
    });
  }

  /** From now on, prints those of its lines that match, and passes them to nobody else. */
  show(lines: RegExp): this {
    return this.removeAllListeners('line').on('line', (text) => {
      if (lines.test(text)) console.log(`  ${this.name.padEnd(2)} ${text.replace(DATE_AND_TIME, '$1')}`);
    });
  }

  async stop(signal: NodeJS.Signals): Promise<void> {
    this.child.kill(signal);
    await this.exited;
  }
}
