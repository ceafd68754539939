import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import mysql from 'mysql2/promise';
import { freePort, launch, type Launched, scratchFolder, waitUntil } from './launch.js';
import { ensureProgram } from './programs.js';

export async function mysqlQuery<Row = Record<string, unknown>>(url: string, text: string): Promise<Row[]> {
  const connection = await mysql.createConnection({ uri: url, multipleStatements: true });
  connection.on('error', () => {});
  try {
    return (await connection.query(text))[0] as Row[];
  } finally {
    await connection.end().catch(() => {});
  }
}

export interface MysqlServerOptions {
  program?: 'mysql' | 'mariadb';
  /** For its command line. */
  args?: string[];
  env?: NodeJS.ProcessEnv;
}

/** A MySQL or MariaDB on a free loopback port, with durable commits and a database `app`. */
export class MysqlServer {
  private readonly folder = scratchFolder();
  private process?: Launched;

  private constructor(
    readonly port: number,
    private readonly setUp: MysqlServerOptions,
  ) {}

  static async start(options: MysqlServerOptions = {}): Promise<MysqlServer> {
    const server = new MysqlServer(await freePort(), options);
    await server.restart();
    return server;
  }

  get url(): string {
    return `mysql://root@127.0.0.1:${this.port}/app`;
  }

  query<Row = Record<string, unknown>>(text: string): Promise<Row[]> {
    return mysqlQuery(this.url, text);
  }

  async createDatabase(name: string, settings = ''): Promise<string> {
    await this.query(`CREATE DATABASE ${mysql.escapeId(name)} ${settings}`);
    return this.url.replace(/app$/, name);
  }

  async restart(): Promise<void> {
    await this.kill();
    const { program: name = 'mysql', args = [], env } = this.setUp;
    const program = ensureProgram(name);
    const home = dirname(dirname(program.path));
    const data = join(this.folder.path, 'data');
    const common = [
      '--no-defaults',
      `--basedir=${home}`,
      `--datadir=${data}`,
      ...(process.getuid?.() === 0 ? ['--user=root'] : []),
    ];
    if (!existsSync(data)) {
      const [tool, flag] =
        name === 'mysql'
          ? [program.path, '--initialize-insecure']
          : [join(home, 'bin/mariadb-install-db'), '--auth-root-authentication-method=normal'];
      await promisify(execFile)(tool, [...common, flag], { env: program.env });
    }
    const address = [
      `--port=${this.port}`,
      '--bind-address=127.0.0.1',
      `--socket=${data}/socket`,
      '--loose-mysqlx=OFF',
    ];
    const started = launch(program, [...common, ...address, ...args], { env });
    this.process = started;
    await waitUntil(
      () => `${name} to start:\n${started.output()}`,
      () => mysqlQuery(this.url.replace(/app$/, ''), 'CREATE DATABASE IF NOT EXISTS app'),
      60_000,
    );
  }

  async signal(signal: NodeJS.Signals): Promise<void> {
    await this.process?.signal(signal);
  }

  async kill(): Promise<void> {
    await this.process?.kill();
    this.process = undefined;
  }

  async stop(): Promise<void> {
    await this.kill();
    this.folder.remove();
  }
}
