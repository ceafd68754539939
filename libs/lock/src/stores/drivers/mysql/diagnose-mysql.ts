import type { Settings } from '../../../config/settings.js';
import { ignore } from '../../../util/clock.js';
import { ignoredParameters, ok, polls, weak } from '../../client/findings.js';
import type { Finding } from '../../lock-store.js';
import type { MysqlPool } from './mysql-pool.js';

const SETTINGS = `
  SELECT VERSION() AS version, @@innodb_flush_log_at_trx_commit AS flush, @@log_bin AND @@sync_binlog <> 1 AS hasLaxBinlog;
  SHOW GLOBAL STATUS WHERE Variable_name IN ('Rpl_semi_sync_source_status', 'Rpl_semi_sync_master_status', 'wsrep_ready')`;

type Results = [
  [{ version: string; flush: number; hasLaxBinlog: number }],
  { Variable_name: string; Value: string }[],
];

export async function diagnoseMysql(pool: MysqlPool, { target }: Settings): Promise<Finding[]> {
  const [[{ version, flush, hasLaxBinlog }], status] = await pool.query<Results>(SETTINGS);
  const isOn = (name: RegExp) => status.some((row) => name.test(row.Variable_name) && row.Value === 'ON');
  const laxSetting =
    flush !== 1 ? 'innodb_flush_log_at_trx_commit' : hasLaxBinlog ? 'sync_binlog' : undefined;
  return [
    ok('version', version.includes('MariaDB') ? version : `MySQL ${version}`),
    laxSetting
      ? weak(
          'persistence',
          `${laxSetting} is not 1: a crash can lose the last grants, which only running instances restore`,
        )
      : ok('persistence', 'durable commits'),
    isOn(/wsrep/)
      ? weak('replication', 'this is a Galera node: every instance must use the same one')
      : ok(
          'replication',
          isOn(/semi_sync/)
            ? 'semi-synchronous'
            : 'none, or asynchronous: running instances restore what a failover loses',
        ),
    ...(await weakLogin(pool, target)),
    polls(),
    ...ignoredParameters(target?.kind === 'mysql' ? target.ignored : []),
  ];
}

/** Such a login works only while the server remembers an earlier one that was encrypted. */
async function weakLogin(pool: MysqlPool, target: Settings['target']): Promise<Finding[]> {
  if (target?.kind !== 'mysql') return [];
  const { password, socketPath, allowPublicKeyRetrieval } = target.address;
  if (!password || target.tls || socketPath || allowPublicKeyRetrieval) return [];
  const account = await pool.query('SHOW CREATE USER CURRENT_USER()').catch(ignore);
  if (!JSON.stringify(account ?? '').includes('caching_sha2_password')) return [];
  return [weak('login', 'without TLS it will fail after the server restarts. Add ?ssl-mode=REQUIRED')];
}
