import pg from 'pg';
import { PostgresServer, sql } from '../../libs/dev-servers/src/index.js';
import { conform } from '../support/conform.js';

const onPostgres = (prepare) => async () => {
  const server = await PostgresServer.start();
  const { close, ...target } = await prepare(server);
  return { ...target, stop: async () => Promise.resolve(close?.()).then(() => server.stop()) };
};

conform('PostgreSQL', () => PostgresServer.start(), {
  loseData: ({ url }, prefix) =>
    sql(
      url,
      `DELETE FROM locks_meta WHERE split_part(prefix, '/', 1) = '${prefix}';
       DELETE FROM locks WHERE resource LIKE '${prefix}/%';
       DELETE FROM locks_records WHERE resource LIKE '${prefix}/%'`,
    ),
});
conform(
  'PostgreSQL behind PgBouncer',
  onPostgres(async (server) => ({ url: await server.startPgBouncer() })),
  { wakeUps: false },
);

conform(
  "PostgreSQL defaulting to SERIALIZABLE, through the app's pool, in a schema and table of its own",
  onPostgres(async ({ url }) => {
    await sql(url, "ALTER DATABASE postgres SET default_transaction_isolation = 'serializable'");
    const pool = new pg.Pool({ connectionString: url });
    return {
      options: { pool, schema: 'ops', table: 'mutexes' },
      close: () => pool.end().then(() => pool.on('error', () => {})),
    };
  }),
  { childModule: false },
);
