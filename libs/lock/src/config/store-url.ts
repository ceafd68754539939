import { LockConfigError } from '../errors.js';

export interface Address {
  host: string;
  port: number;
}

export interface RedisTarget {
  kind: 'redis' | 'sentinel' | 'cluster';
  hosts: Address[];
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
  | { kind: 'postgres'; url: string }
  | { kind: 'memory' };

const PARAMS = [
  'ca',
  'cert',
  'key',
  'servername',
  'family',
  'db',
  'sentinelUsername',
  'sentinelPassword',
] as const;
// `URL` cannot read a list of hosts, so they are cut out first.
const REDIS_URL = /^redis(s?)(?:\+(sentinel|cluster))?:\/\/(?:(.*)@)?([^/?@]*)(?:\/([^?]*))?(?:\?(.*))?$/is;

/** Errors never repeat the URL: in one that cannot be read, the password cannot be found and masked. */
export function parseStoreUrl(text: string, setting: string): StoreTarget {
  const fail = (problem: string): never => {
    throw new LockConfigError(`${setting} ${problem}`);
  };
  if (/^memory:(\/\/)?$/i.test(text)) return { kind: 'memory' };
  if (/^postgres(ql)?:\/\//i.test(text)) {
    // `pg` also takes a URL with no host, for a Unix socket.
    if (!URL.canParse(text.replace('@/', '@socket/'))) {
      fail('is not a valid PostgreSQL URL; percent-encode special characters in the password');
    }
    return { kind: 'postgres', url: text.replace(/^\w+/, 'postgres') };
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
  const names = nodes.map(
    ({ hosts: [{ host, port }] }) => `${host.replace(/^(localhost|::1)$/, '127.0.0.1')}:${port}`,
  );
  const twice = names.find((name, index) => names.indexOf(name) !== index);
  if (twice) fail(`names the node ${twice} twice: the nodes of a quorum must be independent`);
  return { kind: 'redlock', nodes };
}

function parseRedisUrl(url: string, fail: (problem: string) => never): RedisTarget {
  const [, secure, mode, login = '', hostList, path = '', query] =
    REDIS_URL.exec(url) ??
    fail(
      'must start with redis://, rediss://, redis+sentinel://, redis+cluster://, postgres:// or be memory:',
    );
  const kind = (mode?.toLowerCase() ?? 'redis') as RedisTarget['kind'];
  const decode = (part: string) => {
    try {
      return decodeURIComponent(part) || undefined;
    } catch {
      return fail('has a % that starts no escape: write it as %25');
    }
  };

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

  const params: RedisTarget['params'] = Object.fromEntries(new URLSearchParams(query));
  if (Object.keys(params).some((param) => !PARAMS.some((known) => known === param))) {
    fail(`has an unknown parameter; known ones are ${PARAMS.join(', ')}`);
  }

  const segments = path.split('/').filter(Boolean);
  const name =
    kind === 'sentinel'
      ? decode(segments.shift() ?? fail("must end in the primary's name, as in redis+sentinel://host/name"))
      : undefined;
  const db = segments.join('/') || params.db || '0';
  if (!/^\d+$/.test(db) || (kind === 'cluster' && db !== '0')) {
    fail('has a database that is not a whole number (only 0 on Cluster)');
  }

  const [username, ...password] = login.split(':');
  return {
    kind,
    hosts,
    tls: secure !== '',
    db: Number(db),
    username: decode(username),
    password: decode(password.join(':')),
    name,
    params,
  };
}

/** The store in a few words, without credentials. */
export function describeTarget(target: StoreTarget): string {
  if (target.kind === 'memory') return 'memory';
  if (target.kind === 'postgres') return `postgres ${new URL(target.url.replace('@/', '@socket/')).host}`;
  const hosts = target.kind === 'redlock' ? target.nodes.flatMap((node) => node.hosts) : target.hosts;
  return `${target.kind} ${hosts.map(({ host, port }) => `${host}:${port}`).join(',')}`;
}
