import { LockConfigError } from '../errors.js';
import { type MysqlTarget, parseMysqlUrl } from './mysql-url.js';
import { hostsOf, parsePostgresUrl, type PostgresTarget } from './postgres-url.js';

export interface Address {
  host: string;
  port: number;
}

export interface RedisTarget {
  kind: 'redis' | 'sentinel' | 'cluster';
  hosts: Address[];
  /** A Unix socket, in place of hosts. */
  path?: string;
  tls: boolean;
  db: number;
  username?: string;
  password?: string;
  /** The primary's name, as the sentinels know it. */
  name?: string;
  params: Partial<Record<(typeof PARAMS)[number], string>>;
}

export type StoreTarget =
  | RedisTarget
  | { kind: 'redlock'; nodes: RedisTarget[] }
  | PostgresTarget
  | MysqlTarget
  | { kind: 'mongodb'; url: string }
  | { kind: 'memory' };

const TLS_PARAMS = ['ca', 'cert', 'key', 'servername', 'rejectUnauthorized'] as const;
const SENTINEL_PARAMS = ['sentinelUsername', 'sentinelPassword'] as const;
const PARAMS = [...TLS_PARAMS, ...SENTINEL_PARAMS, 'family', 'db', 'protocol'] as const;
const CHOICES = { rejectUnauthorized: ['true', 'false'], family: ['0', '4', '6'], protocol: ['2', '3'] };
const MONGO_SCHEME = /^mongodb(\+srv)?:\/\//i;
const SOCKET_URL = /^(?:redis\+unix|unix):\/\/(?:(.*)@)?(\/[^?]+)(?:\?(.*))?$/is;
// `URL` cannot read a list of hosts, so they are cut out first.
const REDIS_URL = /^redis(s?)(?:\+(sentinel|cluster))?:\/\/(?:(.*)@)?([^/?@]*)(?:\/([^?]*))?(?:\?(.*))?$/is;

/** Errors never repeat the URL: in one that cannot be read, the password cannot be found and masked. */
export function parseStoreUrl(text: string, setting: string): StoreTarget {
  const fail = (problem: string): never => {
    throw new LockConfigError(`${setting} ${problem}`);
  };
  if (/^memory:(\/\/)?$/i.test(text)) return { kind: 'memory' };
  if (/^postgres(ql)?:\/\//i.test(text)) return parsePostgresUrl(text, fail);
  if (/^(mysql2?|mariadb):\/\//i.test(text)) return parseMysqlUrl(text, fail);
  // The `mongodb` package reads the rest, and takes its scheme only in lower case.
  if (MONGO_SCHEME.test(text)) {
    return { kind: 'mongodb', url: text.replace(MONGO_SCHEME, (scheme) => scheme.toLowerCase()) };
  }

  const nodes = text
    .replace(/[\s,]+$/, '')
    .split(/,\s*(?=[a-z+]+:\/\/)/i)
    .map((url) => parseRedisUrl(url.trim(), fail));
  if (nodes.length === 1) return nodes[0];
  if (nodes.some((node) => node.kind !== 'redis')) {
    fail('may list only redis:// and rediss:// nodes in a quorum');
  }
  if (nodes.length < 3) fail('lists two nodes: a quorum needs at least three to survive the loss of one');
  const names = nodes.map((node) => addressesOf(node)[0].replace(/^(localhost|::1):/, '127.0.0.1:'));
  const twice = names.find((name, index) => names.indexOf(name) !== index);
  if (twice) fail(`names the node ${twice} twice: the nodes of a quorum must be independent`);
  return { kind: 'redlock', nodes };
}

type Fail = (problem: string) => never;

function decode(part: string, fail: Fail): string | undefined {
  try {
    return decodeURIComponent(part) || undefined;
  } catch {
    return fail('has a % that starts no escape: write it as %25');
  }
}

function parseLogin(login: string, fail: Fail) {
  const [username, ...password] = login.split(':');
  return { username: decode(username, fail), password: decode(password.join(':'), fail) };
}

/** A parameter that could have no effect is refused, so that nobody relies on it. */
function parseParams(
  query: string | undefined,
  { kind, tls }: Pick<RedisTarget, 'kind' | 'tls'>,
  fail: Fail,
) {
  const given = new URLSearchParams(query);
  const params: RedisTarget['params'] = Object.fromEntries(given);
  if (Object.keys(params).some((param) => !PARAMS.some((known) => known === param))) {
    fail(`has an unknown parameter; known ones are ${PARAMS.join(', ')}`);
  }
  for (const name of PARAMS) if (new Set(given.getAll(name)).size > 1) fail(`gives ${name} twice`);
  for (const name of TLS_PARAMS) {
    if (!tls && given.has(name)) fail(`has ${name}, which needs TLS: start the URL with rediss`);
  }
  for (const name of SENTINEL_PARAMS) {
    if (kind !== 'sentinel' && given.has(name)) fail(`has ${name}, which needs redis+sentinel://`);
  }
  for (const name of Object.keys(CHOICES) as (keyof typeof CHOICES)[]) {
    params[name] &&= params[name].trim().toLowerCase();
    if (params[name] && !CHOICES[name].includes(params[name])) {
      fail(`has a ${name} that is not one of ${CHOICES[name].join(', ')}`);
    }
  }
  return params;
}

function parseDatabase(inPath: string, { db: inQuery }: RedisTarget['params'], fail: Fail): number {
  const db = inPath || inQuery || '0';
  if (!/^\d+$/.test(db)) fail('has a database that is not a whole number');
  if (inQuery && Number(inQuery) !== Number(db)) fail('names two databases, in its path and in db');
  return Number(db);
}

function parseSocketUrl([, login = '', path, query]: RegExpExecArray, fail: Fail): RedisTarget {
  const server = { kind: 'redis', tls: false } as const;
  const params = parseParams(query, server, fail);
  const db = parseDatabase('', params, fail);
  return { ...server, ...parseLogin(login, fail), hosts: [], path: decode(path, fail), db, params };
}

function parseRedisUrl(url: string, fail: Fail): RedisTarget {
  const socket = SOCKET_URL.exec(url);
  if (socket) return parseSocketUrl(socket, fail);
  if (/^(redis[\w+]*:\/\/)?\/.*[a-z]/i.test(url)) {
    fail('has no host. For a Unix socket, write redis+unix:///path/to/redis.sock');
  }
  const [, secure, mode, login = '', hostList, path = '', query] =
    REDIS_URL.exec(url) ??
    fail(
      'must start with redis://, rediss://, redis+sentinel://, redis+cluster://, redis+unix://, postgres://, mysql://, mongodb:// or be memory:',
    );
  const kind = (mode?.toLowerCase() ?? 'redis') as RedisTarget['kind'];
  const tls = secure !== '';

  const hosts = hostList.split(',').map((entry) => {
    const address = URL.canParse(`tcp://${entry.trim()}`) ? new URL(`tcp://${entry.trim()}`) : undefined;
    if (!address?.hostname || address.hash || address.port === '0') {
      return fail('has a host or port that cannot be read');
    }
    const host = address.hostname.replace(/^\[|\]$/g, '').toLowerCase();
    return { host, port: Number(address.port || (kind === 'sentinel' ? 26379 : 6379)) };
  });
  if (kind === 'redis' && hosts.length > 1) {
    fail('lists several hosts: give each its own redis:// for a quorum, or use redis+cluster://');
  }

  const params = parseParams(query, { kind, tls }, fail);
  const segments = path.split('/').filter(Boolean);
  const name =
    kind === 'sentinel'
      ? decode(
          segments.shift() ?? fail("must end in the primary's name, as in redis+sentinel://host/name"),
          fail,
        )
      : undefined;
  const db = parseDatabase(segments.join('/'), params, fail);
  if (kind === 'cluster' && db !== 0) fail('has a database, and Cluster has only database 0');
  return { kind, hosts, tls, db, ...parseLogin(login, fail), name, params };
}

const addressesOf = ({ hosts, path }: RedisTarget): string[] =>
  path ? [path] : hosts.map(({ host, port }) => `${host}:${port}`);

/** The store in a few words, without credentials. */
export function describeTarget(target: StoreTarget): string {
  if (target.kind === 'memory') return 'memory';
  if (target.kind === 'postgres') return `postgres ${hostsOf(target).join(',')}`;
  if (target.kind === 'mysql') {
    const { socketPath, host, port } = target.address;
    return `mysql ${socketPath ?? `${host}:${port}`}`;
  }
  if (target.kind === 'mongodb') {
    return `mongodb ${target.url.replace(/^.*(:\/\/|@)/s, '').replace(/[/?].*/s, '')}`;
  }
  return `${target.kind} ${(target.kind === 'redlock' ? target.nodes : [target]).flatMap(addressesOf).join(',')}`;
}
