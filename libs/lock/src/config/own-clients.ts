import type { LockModuleOptions } from './options.js';

type Fields = Record<string, unknown>;

const fieldsOf = (value: unknown): Fields => Object(value) as Fields;

/** The settings of a `mysql2` pool's connections, with or without promises. Undefined for anything else. */
export function mysqlSettingsOf(pool: unknown): Fields | undefined {
  const { config } = fieldsOf(fieldsOf(pool).pool ?? pool);
  return fieldsOf(config).connectionConfig as Fields | undefined;
}

/** The client and the database's name of a `MongoClient`, a `Db` or a Mongoose connection. */
export function mongoClientOf(given: unknown): { client: object; database?: string } | undefined {
  const { client = given, databaseName, name, readyState, db } = fieldsOf(given);
  // Until a Mongoose connection is open, it does not tell its database.
  if (readyState !== undefined && !db) return undefined;
  const isClient = typeof fieldsOf(client).db === 'function' && 'hosts' in fieldsOf(fieldsOf(client).options);
  return isClient
    ? { client: client as object, database: (databaseName ?? name) as string | undefined }
    : undefined;
}

/** What is wrong with the clients that the app has passed. */
export function problemsOfClients({ redis, pool, mongo }: LockModuleOptions): string[] {
  const problems: string[] = [];
  if (redis && ![redis].flat().every((one) => typeof one?.duplicate === 'function' && 'isCluster' in one)) {
    problems.push('redis must be an ioredis client');
  }
  if (Array.isArray(redis) && new Set(redis).size < Math.max(3, redis.length)) {
    problems.push('redis must list at least three different clients for a quorum');
  }
  if (pool && typeof fieldsOf(pool).Client !== 'function' && !mysqlSettingsOf(pool)) {
    problems.push('pool must be a pg pool or a mysql2 pool');
  }
  if (mongo && !mongoClientOf(mongo)) {
    problems.push(
      'mongo must be a MongoClient, a Db, or a Mongoose connection that is open: await its asPromise()',
    );
  }
  return problems;
}
