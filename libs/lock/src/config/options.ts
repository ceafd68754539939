import type { NestInterceptor, Type } from '@nestjs/common';
import type { LockStore } from '../stores/lock-store.js';
import type { Clock } from '../util/clock.js';
import type { Duration } from './duration.js';

export const LOCK_OPTIONS = Symbol.for('nestjs-exclusive-cron:options');
/** Provided only by `LockTestingModule`, whose options take the place of the app's. */
export const LOCK_TESTING_OPTIONS = Symbol.for('nestjs-exclusive-cron:testing-options');

export type Interceptor = NestInterceptor | Type<NestInterceptor>;

/** Options win over the environment. */
export interface LockModuleOptions {
  /** `LOCK_URL`, else `REDIS_URL`. */
  url?: string;
  /** The app's ioredis client or Cluster, or three or more for a quorum. Its settings are copied; it is never closed. */
  redis?: RedisClientLike | RedisClientLike[];
  /** The app's `pg` or `mysql2` pool. Its settings are copied; it is never closed. */
  pool?: { query(text: string): unknown };
  /** The app's `MongoClient`, `Db` or Mongoose connection. Its settings are copied; it is never closed. */
  mongo?: { db: unknown } | { databaseName: string };
  /** From `createStore`, or a `LockStore` of your own. It is never closed. */
  store?: LockStore;
  /** `LOCK_PREFIX`: keeps apps that share a store apart. Default `lock`. */
  prefix?: string;
  /** `LOCK_INSTANCE_ID`: this process, in logs and history. Default `hostname:pid`. */
  instanceId?: string;
  /** `LOCK_APP_NAME`: tells two apps with one job key apart. Default: the name in package.json. */
  appName?: string;
  /** `LOCK_RUN_JOBS`. False for API pods and scripts: no tick runs here, and `ScheduleModule` is not needed. Default true. */
  runJobs?: boolean;
  /** `LOCK_JOBS_ON_STORE_DOWN`. Default `wait`. */
  jobsOnStoreDown?: 'wait' | 'skip' | 'run';
  /** `LOCK_LOCKS_ON_STORE_DOWN`. Default `throw`. */
  locksOnStoreDown?: 'throw' | 'run';
  /** `LOCK_STORE_TIMEOUT`: the longest wait for one answer from the store. Default 2 s. */
  storeTimeout?: Duration;
  /** `LOCK_IDLE_POLL`: how often an idle instance calls the store. Default 30 s. Over a minute, it lets the store sleep. */
  idlePoll?: Duration;
  /** `LOCK_SHUTDOWN_TIMEOUT`: how long running work may finish before its signal aborts. Default 20 s. */
  shutdownTimeout?: Duration;
  /** `LOCK_HISTORY_LIMIT`: entries kept for each job. Default 100. */
  historyLimit?: number;
  /** `LOCK_SCHEMA`: PostgreSQL's schema, or the database on MySQL and MongoDB. Default: the connection's. */
  schema?: string;
  /** `LOCK_TABLE`: the stem of the names of the store's tables or collection. Default `locks`. */
  table?: string;
  /** `LOCK_COMMIT_SCHEMA`: the schema, or on MySQL the database, of `commitOnce`'s tables. Default: the connection's. */
  commitSchema?: string;
  /** Wrap the body of every job, on the winner only. */
  interceptors?: Interceptor[];
  /** Wraps every attempt in place of `SkippedRunInterceptor`; `false` for none. */
  attemptInterceptor?: Interceptor | false;
  /** For tests: `LockTestingModule` sets it. */
  clock?: Clock;
}

export interface RedisClientLike {
  isCluster: boolean;
  duplicate(): unknown;
}
