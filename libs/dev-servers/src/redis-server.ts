import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { launchContainer, usesContainers } from './containers.js';
import { freePort, launch, type Launched, scratchFolder, waitUntil } from './launch.js';
import { ensureProgram, type ProgramName } from './programs.js';
import { type Certificate, writeCertificate } from './tls.js';

export interface RedisServerOptions {
  program?: ProgramName;
  password?: string;
  /** Serves TLS only. */
  certificate?: Certificate;
  /** Lines for its configuration file. */
  config?: string[];
  sentinel?: boolean;
  /** Added to its environment. It then runs as a local program. */
  env?: NodeJS.ProcessEnv;
}

/** A Redis on a free loopback port that keeps nothing on disk, so it restarts empty. */
export class RedisServer {
  private readonly folder = scratchFolder();
  private process?: Launched;

  private constructor(
    readonly port: number,
    private readonly options: RedisServerOptions,
  ) {}

  static async start(options: RedisServerOptions = {}): Promise<RedisServer> {
    const server = new RedisServer(await freePort(), options);
    const { password, certificate, config = [] } = options;
    const { port, folder } = server;
    const lines = ['bind 127.0.0.1', `dir ${folder.path}`, ...config];
    if (!options.sentinel) {
      lines.push('save ""', 'repl-diskless-sync-delay 0', 'repl-diskless-load on-empty-db');
    }
    if (password) {
      lines.push(`requirepass "${password}"`, ...(options.sentinel ? [] : [`masterauth "${password}"`]));
    }
    if (certificate) {
      const { cert, key } = writeCertificate(certificate, folder.path);
      lines.push(
        'port 0',
        `tls-port ${port}`,
        `tls-cert-file ${cert}`,
        `tls-key-file ${key}`,
        `tls-ca-cert-file ${cert}`,
        'tls-auth-clients no',
        'tls-replication yes',
        'tls-cluster yes',
      );
    } else lines.push(`port ${port}`);
    writeFileSync(join(folder.path, 'redis.conf'), lines.join('\n'), { mode: 0o666 });
    await server.restart();
    return server;
  }

  get url(): string {
    const { password, certificate } = this.options;
    return `redis${certificate ? 's' : ''}://${password ? `:${encodeURIComponent(password)}@` : ''}127.0.0.1:${this.port}${certificate ? `?ca=${certificate.path}` : ''}`;
  }

  /** One command, on a connection of its own. */
  async call<T = string>(command: string, ...args: (string | number)[]): Promise<T> {
    const { password, certificate } = this.options;
    const client = new Redis({
      host: '127.0.0.1',
      port: this.port,
      password,
      protocol: 2,
      tls: certificate && { ca: certificate.cert },
      lazyConnect: true,
      enableReadyCheck: false,
      retryStrategy: null,
      commandTimeout: 5000,
      disconnectTimeout: 10,
    });
    client.on('error', () => {});
    try {
      return (await client.call(command, ...args)) as T;
    } finally {
      client.disconnect();
    }
  }

  /** In microseconds. */
  async cpuTime(): Promise<number> {
    const [, system, user] = /used_cpu_sys:(\S+)\s+used_cpu_user:(\S+)/.exec(
      String(await this.call('INFO', 'cpu')),
    )!;
    return (Number(system) + Number(user)) * 1e6;
  }

  async restart(): Promise<void> {
    await this.kill();
    const { program = 'redis', sentinel, env } = this.options;
    const args = [join(this.folder.path, 'redis.conf'), ...(sentinel ? ['--sentinel'] : [])];
    const started =
      !env && (await usesContainers(program))
        ? await launchContainer('redis:7', ['redis-server', ...args], this.folder.path)
        : launch(ensureProgram(program), args, { env });
    this.process = started;
    await waitUntil(
      () => `Redis to start:\n${started.output()}`,
      () => this.call('PING'),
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
