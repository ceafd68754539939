import type { Settings } from '../../config/settings.js';
import { ignoredParameters, ok, weak } from '../client/findings.js';
import type { Finding } from '../lock-store.js';
import type { PostgresConnection } from './postgres-connection.js';

const SETTINGS = `
  SELECT current_setting('server_version') AS version,
         current_setting('fsync')::boolean AS fsync,
         current_setting('synchronous_standby_names') <> ''
           AND current_setting('synchronous_commit') NOT IN ('off', 'local') AS synchronous,
         (SELECT count(*) FROM pg_stat_replication) AS replicas`;

export async function diagnosePostgres(
  connection: PostgresConnection,
  settings: Settings,
): Promise<Finding[]> {
  const [{ version, fsync, synchronous, replicas }] = await connection.query<{
    version: string;
    fsync: boolean;
    synchronous: boolean;
    replicas: number;
  }>(SETTINGS, []);
  return [
    ok('version', `PostgreSQL ${version}`),
    fsync
      ? ok('persistence', 'durable commits')
      : weak('persistence', 'fsync is off: a power cut loses the last grants'),
    replicas && !synchronous
      ? weak(
          'replication',
          `${replicas} asynchronous replicas: a failover can lose the last grants, which only running instances restore`,
        )
      : ok('replication', replicas ? `${replicas} synchronous replicas` : 'no replicas'),
    connection.pool.isListening
      ? ok('notifications', 'they arrive, so an idle instance seldom calls')
      : {
          check: 'notifications',
          level: 'warn',
          detail: 'instances poll twice a second instead (a pooler shares the session)',
        },
    ...ignoredParameters(unusedIn(settings)),
  ];
}

function unusedIn({ target, schema }: Settings): string[] {
  if (target?.kind !== 'postgres') return [];
  const isOverruled = schema && target.schema && schema !== target.schema;
  return isOverruled ? [...target.ignored, 'schema'] : target.ignored;
}
