import { fork } from 'node:child_process';
import { once } from 'node:events';
import { openSync, closeSync, readSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { scratchFolder } from '../../libs/dev-servers/src/index.js';
import { until } from './until.js';

export const monotonic = () => Number(process.hrtime.bigint() / 1000n) / 1000;

/** Real processes of instance-main, and the journal that they share. */
export class Fleet {
  readonly processes = new Map();
  /** Processes that ended without being told to. */
  readonly casualties = [];
  private readonly folder = scratchFolder();
  private readonly journal = join(this.folder.path, 'journal');
  private readonly file = openSync(this.journal, 'w+');
  private readonly parsed = [];
  private readonly buffer = Buffer.alloc(1 << 16);
  private rest = '';

  constructor(private readonly spec) {}

  get notes() {
    for (let size; (size = readSync(this.file, this.buffer));) {
      const lines = (this.rest + this.buffer.toString('utf8', 0, size)).split('\n');
      this.rest = lines.pop();
      for (const line of lines) this.parsed.push(JSON.parse(line));
    }
    return this.parsed;
  }

  of(type, key) {
    return this.notes.filter((note) => note.type === type && (!key || note.key === key));
  }

  /** The next note of this type from now on. */
  next(type, matches = (_note) => true) {
    let seen = this.notes.length;
    return until(() => {
      for (const { notes } = this; seen < notes.length; seen++) {
        if (notes[seen].type === type && matches(notes[seen])) return notes[seen];
      }
      return undefined;
    });
  }

  async start(name, { skew = 0, ...more } = {}) {
    const ready = this.next('ready', ({ by }) => by === name);
    const env = {
      ...process.env,
      ...this.spec.env,
      CLOCK_SKEW: String(skew),
      INSTANCE: JSON.stringify({ ...this.spec, ...more, name, journal: this.journal }),
    };
    const child = fork(resolve('dist/test/support/instance-main.js'), { env, execArgv: [] });
    const entry = { child, exited: once(child, 'exit'), expected: more['closeWhileBusy'] };
    child.on('exit', (code) => entry.expected || this.casualties.push({ name, code }));
    this.processes.set(name, entry);
    return ready;
  }

  async startAll(skews = { a: 0, b: 150, c: 400 }) {
    await Promise.all(Object.entries(skews).map(([name, skew]) => this.start(name, { skew })));
    return this;
  }

  signal(name, signal) {
    this.processes.get(name).child.kill(signal);
  }

  send(name, message) {
    this.processes.get(name).child.send(message, () => {});
  }

  async stop(name, signal = 'SIGKILL') {
    const entry = this.processes.get(name);
    entry.expected = true;
    entry.child.kill(signal);
    await entry.exited;
  }

  async stopAll(signal = 'SIGKILL') {
    await Promise.all([...this.processes.keys()].map((name) => this.stop(name, signal)));
  }

  async close() {
    await this.stopAll();
    closeSync(this.file);
    this.folder.remove();
  }
}
