import { PostgresServer, RedisServer } from '../../libs/dev-servers/src/index.js';
import { startPglite } from '../../libs/dev-servers/src/pglite-server.js';

/** Redis for the locks and PGlite for the marketplace; without a Redis, PostgreSQL for both. */
export async function startServers(postgresOnly: boolean) {
  const redis = postgresOnly
    ? undefined
    : await RedisServer.start().catch((error: Error) =>
        console.log(
          `No Redis can be had, so the locks live in PostgreSQL. (${error.message.split('\n')[0]})`,
        ),
      );
  const database = redis ? await startPglite() : await PostgresServer.start().catch(startPglite);
  console.log(
    `Locks: ${redis ? 'Redis' : 'PostgreSQL'}. Marketplace: ${database instanceof PostgresServer ? 'PostgreSQL' : 'PGlite'}.`,
  );
  return {
    env: { LOCK_URL: redis ? redis.url : database.url, DATABASE_URL: database.url },
    stop: () => Promise.all([redis?.stop(), database.stop()]),
  };
}
