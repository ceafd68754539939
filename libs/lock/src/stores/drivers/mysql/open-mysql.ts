import { readFileSync } from 'node:fs';
import type { ConnectionOptions, SslOptions } from 'mysql2';
import type { MysqlTarget, MysqlTls } from '../../../config/mysql-url.js';
import { mysqlSettingsOf } from '../../../config/own-clients.js';
import type { Settings } from '../../../config/settings.js';
import { LockConfigError } from '../../../errors.js';
import { messageOf } from '../../../util/text.js';
import { GenericStore } from '../../generic/generic.store.js';
import { MysqlPool } from './mysql-pool.js';
import { MysqlDriver } from './mysql.driver.js';

const MAX_CONNECTIONS = 5;

/** The pool keeps the time, and a write that changes nothing must count as none. */
const CLIENT_SETTINGS: ConnectionOptions = {
  connectTimeout: 0,
  multipleStatements: true,
  flags: ['-FOUND_ROWS'],
  keepAliveInitialDelay: 1000,
};

/** What says where a pool connects and as whom. Its other settings change how results look. */
const COPIED = [
  'host',
  'port',
  'socketPath',
  'localAddress',
  'stream',
  'ssl',
  'user',
  'password',
  'password2',
  'password3',
  'passwordSha1',
  'authPlugins',
  'allowPublicKeyRetrieval',
  'serverPublicKey',
  'enableCleartextPlugin',
  'database',
];

export async function openMysql(settings: Settings): Promise<GenericStore> {
  const { default: mysql } = await import('mysql2').catch(() => {
    throw new LockConfigError('A MySQL or MariaDB store needs the mysql2 package: npm install mysql2');
  });
  const { target, prefix, storeTimeout } = settings;
  const { options, max = MAX_CONNECTIONS } = target?.kind === 'mysql' ? fromUrl(target) : fromPool(settings);
  const pool = new MysqlPool({
    connect: () => mysql.createConnection({ ...options(), ...CLIENT_SETTINGS }),
    max: Math.min(max, MAX_CONNECTIONS),
    timeout: storeTimeout,
  });
  return new GenericStore(new MysqlDriver(pool, settings), { prefix, onClose: () => pool.close() });
}

type Source = { options: () => ConnectionOptions; max?: number };

function fromUrl({ address, tls, maxConnections }: MysqlTarget): Source {
  const ssl = tls && sslOptionsOf(tls);
  return { options: () => ({ ...address, ssl }), max: maxConnections };
}

function sslOptionsOf({ verify, ca, cert, key }: MysqlTls): SslOptions {
  try {
    const [caText, certText, keyText] = [ca, cert, key].map((path) => path && readFileSync(path, 'utf8'));
    const checks = { rejectUnauthorized: verify !== 'nothing', verifyIdentity: verify === 'name' };
    return { ca: caText, cert: certText, key: keyText, ...checks };
  } catch (error) {
    throw new LockConfigError(`A TLS file of the store's URL cannot be read: ${messageOf(error)}`);
  }
}

/** The app's pool is copied, not used: if the app exhausted it, renewals would wait too. */
function fromPool({ pool }: Settings): Source {
  // Read at each dial, because the password may be rotated.
  const options = () =>
    Object.fromEntries(Object.entries(mysqlSettingsOf(pool)!).filter(([name]) => COPIED.includes(name)));
  return { options };
}
