import { describe, expect, test } from '@jest/globals';
import * as fc from 'fast-check';
import { LockConfigError } from '../errors.js';
import { parseDuration } from './duration.js';
import { resolveSettings } from './settings.js';
import { describeTarget, parseStoreUrl } from './store-url.js';

const seeded = { seed: 20270102, numRuns: 1000 };
const CLEAN = {
  LOCK_URL: 'redis://cache:6380/2',
  LOCK_PREFIX: 'shop',
  LOCK_JOBS_ON_STORE_DOWN: 'run',
  LOCK_LOCKS_ON_STORE_DOWN: 'run',
  LOCK_STORE_TIMEOUT: '1.5s',
  LOCK_IDLE_POLL: '10m',
  LOCK_HISTORY_LIMIT: '50',
  LOCK_TABLE: 'mutexes',
  LOCK_RUN_JOBS: 'false',
};
const each = (change) =>
  Object.fromEntries(Object.entries(CLEAN).map(([name, value]) => [name, change(value)]));

describe('settings', () => {
  test.each([
    ['spaces', (value) => `  ${value}\t`],
    ['a trailing CR', (value) => `${value}\r`],
    ['upper case', (value) => value.toUpperCase()],
    ['quotes', (value) => `"${value}"`],
  ])('values with %s equal the clean ones', (_, change) => {
    expect(resolveSettings({}, each(change))).toEqual(resolveSettings({}, CLEAN));
    expect(resolveSettings({}, CLEAN)).toMatchObject({
      prefix: 'shop',
      storeTimeout: 1500,
      historyLimit: 50,
      runJobs: false,
      target: { db: 2 },
    });
  });

  test('empty means unset, REDIS_URL stands in, and options win', () => {
    expect(resolveSettings({}, { ...each(() => ' '), REDIS_URL: 'redis://other' })).toEqual({
      ...resolveSettings({ url: 'redis://other' }, {}),
      source: 'REDIS_URL',
    });
    expect(resolveSettings({ url: 'memory:', prefix: 'mine' }, CLEAN)).toMatchObject({
      prefix: 'mine',
      target: { kind: 'memory' },
      jobsOnStoreDown: 'run',
    });
  });

  test('one error names every wrong setting', () => {
    const env = {
      LOCK_URL: 'http://x',
      LOCK_PREFIX: 'a{b}',
      LOCK_JOBS_ON_STORE_DOWN: 'yes',
      LOCK_TABLE: 'a;b',
      LOCK_RUN_JOBS: 'never',
    };
    const wrong = () => resolveSettings({ storeTimeout: -1, prefx: 'x' }, env);
    for (const name of [...Object.keys(env), 'storeTimeout', 'prefx']) expect(wrong).toThrow(name);
  });

  test('no store means memory in development and test only', () => {
    for (const NODE_ENV of ['development', 'test']) {
      expect(resolveSettings({}, { NODE_ENV })).toMatchObject({
        target: { kind: 'memory' },
        source: undefined,
      });
    }
    for (const NODE_ENV of ['production', undefined]) {
      expect(() => resolveSettings({}, { NODE_ENV })).toThrow(/LOCK_URL is not set.*memory:/);
    }
  });

  test('any text in any variable is accepted or named', async () => {
    await fc.assert(
      fc.property(fc.constantFrom(...Object.keys(CLEAN)), fc.string({ unit: 'binary' }), (name, value) => {
        try {
          return resolveSettings({}, { ...CLEAN, [name]: value }).storeTimeout > 0;
        } catch (error) {
          return error instanceof LockConfigError && error.message.includes(name);
        }
      }),
      seeded,
    );
  });
});

describe('durations', () => {
  test.each([
    [1500, 1500],
    [0.2, 1],
    ['30s', 30_000],
    [' 5 M ', 300_000],
    ['90d', 7_776_000_000],
    ['250', 250],
    ['1.0001s', 1001],
  ])('%p is %p ms', (value, ms) => {
    expect(parseDuration(value, 'ttl')).toBe(ms);
  });

  test.each([0, -1, '0s', '-5m', '', 'soon', '5 parsecs', NaN, Infinity, undefined, null, '11y'])(
    '%p is refused by name',
    (value) => {
      expect(() => parseDuration(value, 'ttl')).toThrow(/^ttl must be a positive duration/);
    },
  );
});

describe('store URLs', () => {
  const parse = (url) => parseStoreUrl(url, 'LOCK_URL');

  test.each([
    [
      'rediss://user:p%40ss@[::1]:7000/3',
      {
        kind: 'redis',
        tls: true,
        username: 'user',
        password: 'p@ss',
        db: 3,
        hosts: [{ host: '::1', port: 7000 }],
      },
    ],
    ['redis://a, redis://:x,y@b ,redis://c,', { kind: 'redlock', nodes: [{}, { password: 'x,y' }, {}] }],
    [
      'redis+sentinel://h1,h2:1/Main/4',
      { kind: 'sentinel', name: 'Main', db: 4, hosts: [{ port: 26379 }, { port: 1 }] },
    ],
    ['redis+unix://:p@/run/redis.sock?db=2', { path: '/run/redis.sock', password: 'p', db: 2 }],
    ['rediss://h?rejectUnauthorized=False', { params: { rejectUnauthorized: 'false' } }],
    [
      'postgres://u:p@a, b:5433/db?schema=Shop&connection_limit=2&pool_timeout=9',
      {
        urls: [expect.stringContaining('u:p@a/db'), expect.stringContaining('u:p@b:5433/db')],
        schema: 'Shop',
        maxConnections: 2,
        ignored: ['pool_timeout'],
      },
    ],
    [
      'MariaDB://u:p%40@[::1]/Shop/?ssl-mode=required&connection_limit=2&charset=x',
      {
        address: { host: '::1', port: 3306, password: 'p@', database: 'Shop' },
        tls: { verify: 'nothing' },
        maxConnections: 2,
        ignored: ['charset'],
      },
    ],
    ['mysql://h/db?sslaccept=strict&sslcert=ca.pem', { tls: { verify: 'name', ca: 'ca.pem' } }],
    ['mysql://h/db?ssl={"rejectUnauthorized": true}', { tls: { verify: 'name' } }],
    ['MongoDB+srv://u:P@h/Db', { kind: 'mongodb', url: 'mongodb+srv://u:P@h/Db' }],
    ['rediss+cluster://h1,h2', { kind: 'cluster', tls: true }],
    ['PostgreSQL://u@h/Db', { kind: 'postgres', urls: ['postgres://u@h/Db'] }],
  ])('reads %s', (url, target) => expect(parse(url)).toMatchObject(target));

  test.each([
    ['redis://a,redis://b,redis://A:6379/1', 'twice'],
    ['redis://h?ca=ca.pem', 'needs TLS'],
    ['redis://h?sentinelPassword=x', 'needs redis+sentinel'],
    ['redis://h/1?db=2', 'two databases'],
    ['redis://h?family=5', 'family'],
    ['redis:///run/redis.sock', 'redis+unix://'],
    ['postgres://h/db?schema=a"b', 'schema'],
    ['postgres://h/db?target_session_attrs=standby', 'primary'],
    ['redis://localhost,redis://127.0.0.1,redis://c', 'twice'],
    ['mysql://h', 'names no database'],
    ['mysql://h/db?useSSL=true', 'TLS parameter'],
    ['mysql://h/db?ssl-mode=maybe', 'ssl-mode'],
    ['redis://a,redis://b', 'at least three'],
    ['redis://a,b,c', 'several hosts'],
    ['redis+sentinel://h1', "primary's name"],
    ['redis://a:99999', 'port'],
    ['redis://a/x', 'database'],
    ['redis://a?tls=1', 'unknown parameter'],
    ['localhost:6379', 'must start with'],
  ])('refuses %s', (url, problem) => expect(() => parse(url)).toThrow(problem));

  test('arbitrary text is read or refused, and its password is never shown', async () => {
    const part = fc.oneof(
      fc.string({ maxLength: 4 }),
      fc.constantFrom(',', '@', ':', '/', '?', '#', '%', 'host', '6379', ',redis://b'),
    );
    const scheme = fc.constantFrom(
      'redis',
      'rediss+cluster',
      'redis+sentinel',
      'postgres',
      'mysql',
      'mongodb',
      'http',
    );
    await fc.assert(
      fc.property(scheme, fc.array(part, { maxLength: 6 }), (start, parts) => {
        let shown;
        try {
          shown = describeTarget(parse(`${start}://user:hunter2@${parts.join('')}`));
        } catch (error) {
          expect(error).toBeInstanceOf(LockConfigError);
          shown = error.message;
        }
        expect(shown).not.toContain('hunter2');
      }),
      seeded,
    );
  });
});
