import { execFileSync } from 'node:child_process';
import { cpSync, realpathSync, writeFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import pg from 'pg';
import { launchContainer, usesContainers } from './containers.js';
import { freePort, launch, type Launched, scratchFolder, waitUntil } from './launch.js';
import { ensureProgram, type Program, type ProgramName } from './programs.js';

/** PostgreSQL and PgBouncer refuse to run as root. */
const user = process.getuid?.() === 0 ? { uid: 65534, gid: 65534 } : {};

/** A fetched program may lie in root's home, where that other user cannot look. */
function readableProgram(name: ProgramName, folder: string): Program {
  const { path, env } = ensureProgram(name);
  const home = resolve('.servers', name);
  if (!user.uid || !path.startsWith(home)) return { path: realpathSync(path), env };
  const copy = join(folder, name);
  cpSync(home, copy, { recursive: true, verbatimSymlinks: true });
  return {
    path: path.replace(home, copy),
    env: { ...env, LD_LIBRARY_PATH: env.LD_LIBRARY_PATH?.replaceAll(home, copy) },
  };
}

export async function sql<Row = Record<string, unknown>>(
  url: string,
  text: string,
  values?: unknown[],
): Promise<Row[]> {
  const client = new pg.Client(url);
  client.on('error', () => {});
  await client.connect();
  try {
    return (await client.query(text, values)).rows;
  } finally {
    await client.end();
  }
}

/** A PostgreSQL on a free loopback port, with durable commits. */
export class PostgresServer {
  private readonly folder = scratchFolder();
  private readonly data = join(this.folder.path, 'data');
  private readonly extras: Launched[] = [];
  private program?: Program;
  private process?: Launched;

  private constructor(readonly port: number) {}

  static async start(): Promise<PostgresServer> {
    const server = new PostgresServer(await freePort());
    await server.restart();
    return server;
  }

  get url(): string {
    return `postgres://postgres@127.0.0.1:${this.port}/postgres`;
  }

  async createDatabase(name: string): Promise<string> {
    await sql(this.url, `CREATE DATABASE ${pg.escapeIdentifier(name)}`);
    return this.url.replace(/postgres$/, name);
  }

  /** The URL of a PgBouncer in transaction mode in front of this server. */
  async startPgBouncer(): Promise<string> {
    const port = await freePort();
    const config = join(this.folder.path, `pgbouncer-${port}.ini`);
    const settings = [
      'listen_addr = 127.0.0.1',
      `listen_port = ${port}`,
      'unix_socket_dir =',
      'auth_type = any',
      'pool_mode = transaction',
      'default_pool_size = 4',
    ];
    writeFileSync(
      config,
      ['[databases]', `* = host=127.0.0.1 port=${this.port} user=postgres`, '[pgbouncer]', ...settings].join(
        '\n',
      ),
    );
    const bouncer = launch(readableProgram('pgbouncer', this.folder.path), [config], user);
    this.extras.push(bouncer);
    const url = this.url.replace(String(this.port), String(port));
    await waitUntil(
      () => `PgBouncer to start:\n${bouncer.output()}`,
      () => sql(url, 'SELECT 1'),
    );
    return url;
  }

  async restart(): Promise<void> {
    await this.kill();
    const init = ['-D', this.data, '-U', 'postgres', '-A', 'trust', '-E', 'UTF8', '--no-locale', '--no-sync'];
    const args = [
      '-D',
      this.data,
      '-p',
      String(this.port),
      '-c',
      'listen_addresses=127.0.0.1',
      '-c',
      'unix_socket_directories=',
    ];
    let started: Launched;
    if (await usesContainers('postgres')) {
      const script = `[ -d ${this.data} ] || initdb ${init.join(' ')}; rm -f ${this.data}/postmaster.pid; exec postgres ${args.join(' ')}`;
      started = await launchContainer('postgres:17', ['sh', '-c', script], this.folder.path);
    } else {
      const options = { ...user, cwd: this.folder.path };
      if (!this.program) {
        this.program = readableProgram('postgres', this.folder.path);
        execFileSync(this.program.path, init, { ...options, env: this.program.env, stdio: 'pipe' });
      }
      // SIGQUIT is a crash that takes the backends with it.
      started = launch({ ...this.program, path: join(dirname(this.program.path), 'postgres') }, args, {
        ...options,
        stopWith: 'SIGQUIT',
      });
    }
    this.process = started;
    await waitUntil(
      () => `PostgreSQL to start:\n${started.output()}`,
      () => sql(this.url, 'SELECT 1'),
    );
  }

  async kill(): Promise<void> {
    await this.process?.kill();
    this.process = undefined;
  }

  async stop(): Promise<void> {
    await Promise.all([this.kill(), ...this.extras.map((extra) => extra.kill())]);
    this.folder.remove();
  }
}
