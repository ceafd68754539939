import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { delimiter, join, resolve } from 'node:path';

interface Source {
  binary: string;
  apt?: string;
  conda?: string;
  brew?: string;
  /** Whatever is on the PATH under that name may be another version or product. */
  pinned?: boolean;
}

const SOURCES = {
  redis: { binary: 'redis-server', apt: 'redis-server', conda: 'redis-server', brew: 'redis' },
  'redis-7': { binary: 'redis-server', conda: 'redis-server=7', pinned: true },
  'redis-8': { binary: 'redis-server', conda: 'redis-server=8', pinned: true },
  valkey: { binary: 'valkey-server', conda: 'valkey-server', brew: 'valkey' },
  postgres: { binary: 'initdb', apt: 'postgresql', conda: 'postgresql', brew: 'postgresql@17' },
  pgbouncer: { binary: 'pgbouncer', apt: 'pgbouncer', conda: 'pgbouncer', brew: 'pgbouncer' },
  mysql: { binary: 'mysqld', conda: 'mysql-server', pinned: true },
  mariadb: { binary: 'mariadbd', apt: 'mariadb-server', brew: 'mariadb' },
  mongodb: { binary: 'mongod', conda: 'mongodb' },
  prometheus: { binary: 'prometheus', apt: 'prometheus', conda: 'prometheus', brew: 'prometheus' },
} satisfies Record<string, Source>;

export type ProgramName = keyof typeof SOURCES;

export interface Program {
  path: string;
  env: NodeJS.ProcessEnv;
}

const HOME = resolve('.servers');
const children = (folder: string) =>
  existsSync(folder) ? readdirSync(folder).map((name) => join(folder, name)) : [];
const onPath = (process.env.PATH ?? '').split(delimiter);
const has = (command: string) => onPath.some((folder) => existsSync(join(folder, command)));
/** Debian keeps PostgreSQL's programs off the PATH. */
const binFolders = (root: string) => [
  ...['bin', 'usr/bin', 'usr/sbin'].map((bin) => join(root, bin)),
  ...children(join(root, 'usr/lib/postgresql')).map((version) => join(version, 'bin')),
];

/** Installed on the machine, or fetched before. */
export function findProgram(name: ProgramName): Program | undefined {
  const { binary, pinned }: Source = SOURCES[name];
  const within = (folders: string[]) =>
    folders.map((folder) => join(folder, binary)).find((path) => existsSync(path));
  const installed = pinned
    ? undefined
    : within([...onPath, ...binFolders('/'), '/opt/homebrew/opt/postgresql@17/bin']);
  if (installed) return { path: installed, env: process.env };
  const root = join(HOME, name);
  const fetched = within(binFolders(root));
  const libraries = ['lib', 'usr/lib']
    .flatMap((lib) => children(join(root, lib)))
    .filter((folder) => folder.includes('-linux-'));
  return fetched
    ? { path: fetched, env: { ...process.env, LD_LIBRARY_PATH: libraries.join(delimiter) } }
    : undefined;
}

/** Finds the program, or fetches it into `.servers/` with the machine's package manager. Needs no root. */
export function ensureProgram(name: ProgramName): Program {
  const { apt, conda, brew }: Source = SOURCES[name];
  const root = join(HOME, name);
  const condaTool = ['micromamba', 'mamba', 'conda'].find(has);
  const fetchers = [
    apt && has('apt-get') && { tool: 'apt-get', fetch: () => unpackDebs(apt, root) },
    conda &&
      condaTool && {
        tool: condaTool,
        fetch: () =>
          run(condaTool, 'create', '-y', '-q', '-p', root, '--override-channels', '-c', 'conda-forge', conda),
      },
    brew && has('brew') && { tool: 'brew', fetch: () => run('brew', 'install', brew) },
  ];
  const failures: string[] = [];
  for (const fetcher of fetchers) {
    if (!fetcher || findProgram(name)) continue;
    process.stderr.write(
      `${name} is not installed: fetching it with ${fetcher.tool}${fetcher.tool === 'brew' ? '' : ` into .servers/${name}`}\n`,
    );
    try {
      fetcher.fetch();
    } catch (error) {
      failures.push(String(error));
      rmSync(root, { recursive: true, force: true });
    }
  }
  const program = findProgram(name);
  if (!program) {
    throw new Error(
      `${name} is not installed and could not be fetched with apt-get, micromamba or brew.\n${failures.join('\n')}`,
    );
  }
  return program;
}

const run = (command: string, ...args: string[]) =>
  void execFileSync(command, args, { stdio: 'pipe', maxBuffer: 2 ** 26 });

/** Downloads the package and the dependencies that the machine lacks, and unpacks them without installing. */
function unpackDebs(name: string, root: string): void {
  const [lists, archives, staging] = [join(HOME, 'apt-lists'), `${root}.debs`, `${root}.partial`];
  for (const folder of [lists, archives]) mkdirSync(join(folder, 'partial'), { recursive: true });
  const settings = [
    `Dir::State::lists=${lists}`,
    `Dir::Cache=${archives}`,
    `Dir::Cache::archives=${archives}`,
    'Debug::NoLocking=1',
  ].flatMap((setting) => ['-o', setting]);
  // One unreachable third-party source must not stop the rest.
  spawnSync('apt-get', [...settings, 'update']);
  run('apt-get', ...settings, 'install', '-y', '--download-only', '--no-install-recommends', name);
  for (const deb of children(archives).filter((file) => file.endsWith('.deb'))) {
    run('dpkg-deb', '-x', deb, staging);
  }
  renameSync(staging, root);
  rmSync(archives, { recursive: true });
}
