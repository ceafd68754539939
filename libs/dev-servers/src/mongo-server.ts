import { type Db, type Document, MongoClient } from 'mongodb';
import { accepts, freePort, launch, type Launched, scratchFolder, waitUntil } from './launch.js';
import { ensureProgram } from './programs.js';

export async function withMongo<T>(url: string, work: (db: Db) => Promise<T>): Promise<T> {
  const client = new MongoClient(url, { serverSelectionTimeoutMS: 20_000 });
  try {
    return await work(client.db());
  } finally {
    await client.close();
  }
}

export interface MongoServerOptions {
  /** For its command line. */
  args?: string[];
  env?: NodeJS.ProcessEnv;
}

/** A MongoDB on a free loopback port. */
export class MongoServer {
  private readonly folder = scratchFolder();
  private process?: Launched;

  private constructor(
    readonly port: number,
    private readonly setUp: MongoServerOptions,
  ) {}

  static async start(options: MongoServerOptions = {}): Promise<MongoServer> {
    const server = new MongoServer(await freePort(), options);
    await server.restart();
    return server;
  }

  get url(): string {
    return `mongodb://127.0.0.1:${this.port}/app`;
  }

  /** Runs an administrative command on this server, whether or not it is the primary. */
  command(command: Document): Promise<Document> {
    return withMongo(`${this.url}?directConnection=true`, (db) => db.admin().command(command));
  }

  async restart(): Promise<void> {
    await this.kill();
    const { args = [], env } = this.setUp;
    const address = ['--port', String(this.port), '--bind_ip', '127.0.0.1', '--nounixsocket'];
    const storage = ['--dbpath', this.folder.path, '--wiredTigerCacheSizeGB', '0.5'];
    const started = launch(ensureProgram('mongodb'), [...address, ...storage, '--quiet', ...args], { env });
    this.process = started;
    await waitUntil(
      () => `MongoDB to start:\n${started.output()}`,
      () => accepts(this.port),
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

/** Its elections take about two seconds, where the default is over ten. */
export async function startReplicaSet(size = 3, { args = [], env }: MongoServerOptions = {}) {
  const start = () => MongoServer.start({ args: ['--replSet', 'locks', ...args], env });
  const nodes = await Promise.all(Array.from({ length: size }, start));
  const hosts = nodes.map(({ port }) => `127.0.0.1:${port}`);
  const members = hosts.map((host, index) => ({ _id: index, host }));
  const settings = { electionTimeoutMillis: 2000, heartbeatIntervalMillis: 500 };
  await nodes[0].command({ replSetInitiate: { _id: 'locks', members, settings } });

  /** Waits until one node is the primary and all others follow it. */
  async function primary(): Promise<MongoServer> {
    let roles: Document[] = [];
    await waitUntil(
      () => 'a primary and its secondaries',
      async () => {
        roles = await Promise.all(nodes.map((node) => node.command({ hello: 1 })));
        return (
          roles.some((role) => role.isWritablePrimary) &&
          roles.every((role) => role.isWritablePrimary || role.secondary)
        );
      },
      60_000,
    );
    return nodes[roles.findIndex((role) => role.isWritablePrimary)];
  }
  await primary();
  return {
    url: `mongodb://${hosts.join()}/app?replicaSet=locks`,
    nodes,
    primary,
    stop: () => Promise.all(nodes.map((node) => node.stop())),
  };
}
