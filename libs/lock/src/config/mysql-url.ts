export interface MysqlTarget {
  kind: 'mysql';
  /** As `mysql2` names them. */
  address: {
    host: string;
    port: number;
    socketPath?: string;
    user: string;
    password: string;
    database: string;
    allowPublicKeyRetrieval?: true;
  };
  tls?: MysqlTls;
  /** From `?connection_limit=`. */
  maxConnections?: number;
  /** The names of parameters that have no effect. The URL is often shared with an ORM, so they are no error. */
  ignored: string[];
}

export interface MysqlTls {
  /** What of the server's certificate is checked. */
  verify: 'nothing' | 'issuer' | 'name';
  /** Paths of PEM files. */
  ca?: string;
  cert?: string;
  key?: string;
}

type Fail = (problem: string) => never;

/** The values that MySQL's own client, Prisma and `mysql2` take for `ssl-mode`, `sslaccept` and `ssl`. */
const TLS_MODES = new Map<string, MysqlTls['verify'] | 'off'>([
  ['disabled', 'off'],
  ['false', 'off'],
  ['required', 'nothing'],
  ['accept_invalid_certs', 'nothing'],
  ['{"rejectunauthorized":false}', 'nothing'],
  ['verify_ca', 'issuer'],
  ['verify_identity', 'name'],
  ['strict', 'name'],
  ['true', 'name'],
  ['{}', 'name'],
  ['{"rejectunauthorized":true}', 'name'],
]);

/** Names as they are without case, hyphens and underscores. */
const TLS_PARAMS = ['ssl', 'sslmode', 'sslaccept', 'sslca', 'sslcert', 'sslkey'];
const PARAMS = [...TLS_PARAMS, 'socket', 'socketpath', 'connectionlimit', 'allowpublickeyretrieval'];
const plain = (name: string) => name.toLowerCase().replace(/[-_]/g, '');

export function parseMysqlUrl(text: string, fail: Fail): MysqlTarget {
  if (!URL.canParse(text) || new URL(text).host.includes(',')) {
    fail('is not a MySQL URL with one host; percent-encode special characters in the password');
  }
  const url = new URL(text);
  if (url.hash) fail('has a #, after which nothing is read: write it as %23');
  const decode = (part: string) => {
    try {
      return decodeURIComponent(part);
    } catch {
      return fail('has a % that starts no escape: write it as %25');
    }
  };
  const database = decode(url.pathname.replace(/^\/|\/$/g, ''));
  if (!database) fail('names no database: write it as mysql://user:password@host/database');

  const params = new Map([...url.searchParams].map(([name, value]) => [plain(name), value]));
  const ignored = [...new Set(url.searchParams.keys())].filter((name) => !PARAMS.includes(plain(name)));
  // Ignoring one of these could send the password in the clear.
  if (ignored.some((name) => /ssl|tls/i.test(name))) {
    fail(
      'has a TLS parameter other than ssl-mode, ssl-ca, ssl-cert and ssl-key. For more, pass your own pool',
    );
  }
  const limit = params.get('connectionlimit');
  if (limit && !/^[1-9]\d*$/.test(limit)) fail('has a connection_limit that is not a positive whole number');
  return {
    kind: 'mysql',
    address: {
      host: url.hostname.replace(/^\[|\]$/g, '') || 'localhost',
      port: Number(url.port || 3306),
      socketPath: params.get('socket') ?? params.get('socketpath'),
      user: decode(url.username),
      password: decode(url.password),
      database,
      ...(params.get('allowpublickeyretrieval')?.toLowerCase() === 'true' && {
        allowPublicKeyRetrieval: true,
      }),
    },
    tls: parseTls(params, fail),
    maxConnections: limit ? Number(limit) : undefined,
    ignored,
  };
}

function parseTls(params: Map<string, string>, fail: Fail): MysqlTls | undefined {
  if (!TLS_PARAMS.some((name) => params.has(name))) return undefined;
  const mode = params.get('sslmode') ?? params.get('sslaccept') ?? params.get('ssl') ?? 'verify_identity';
  const verify =
    TLS_MODES.get(mode.toLowerCase().replace(/\s/g, '').replace('-', '_')) ??
    fail('has an ssl-mode other than DISABLED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY');
  if (verify === 'off') return undefined;
  const [ca, cert, key] = ['sslca', 'sslcert', 'sslkey'].map((name) => params.get(name));
  // In a Prisma URL `sslcert` is the issuer's certificate, and has no key.
  return key ? { verify, ca, cert, key } : { verify, ca: ca ?? cert };
}
