import { mysqlSettingsOf } from '../../config/own-clients.js';
import type { Settings } from '../../config/settings.js';
import { MemoryStore } from '../drivers/memory.js';
import type { LockStore } from '../lock-store.js';

/** Loads only the driver that is asked for. Nothing connects until the first heartbeat. */
export async function openShards(settings: Settings): Promise<LockStore[]> {
  const { target, store, pool, mongo } = settings;
  if (store) return [store.forPrefix?.(settings.prefix) ?? store];
  if (target?.kind === 'memory') return [MemoryStore.ofProcess(settings.prefix, settings.clock)];
  if (mongo || target?.kind === 'mongodb') {
    const { openMongo } = await import('../drivers/mongodb/open-mongo.js');
    return [await openMongo(settings)];
  }
  if (mysqlSettingsOf(pool) || target?.kind === 'mysql') {
    const { openMysql } = await import('../drivers/mysql/open-mysql.js');
    return [await openMysql(settings)];
  }
  if (pool || target?.kind === 'postgres') {
    const { openPostgres } = await import('../postgres/open-postgres.js');
    return [await openPostgres(settings)];
  }
  const { openRedis } = await import('../redis/open-redis.js');
  return openRedis(settings);
}
