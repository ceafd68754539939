import { createConnection } from 'mysql2/promise';
import { MysqlServer, startReplicaSet, withMongo } from '../../libs/dev-servers/src/index.js';
import { sleep } from '../support/until.js';
import { STALL } from './nemesis.js';

const freeze = async (nodes, duration) => {
  for (const node of nodes) await node.signal('SIGSTOP');
  await sleep(duration);
  for (const node of nodes) await node.signal('SIGCONT');
};

/** It writes its log once a second, so that a crash loses commits. */
export async function mysql() {
  const server = await MysqlServer.start({ args: ['--innodb-flush-log-at-trx-commit=0', '--skip-log-bin'] });
  return {
    url: server.url,
    nodes: [server],
    stop: () => server.stop(),
    /** On the server, which also has those that their client has given up on. */
    async connections() {
      const others =
        "SELECT id FROM performance_schema.processlist WHERE db = 'app' AND id <> CONNECTION_ID()";
      return (await server.query(others).catch(() => [])).length;
    },
    faults: { 'freeze server': ({ duration }) => freeze([server], duration) },
    losses: {
      'crash server': () => server.restart(),
      flush: () => server.query('TRUNCATE locks_store'),
      async restore({ beforeLoss }) {
        await server.query(
          'CREATE TABLE backup LIKE locks_store; INSERT INTO backup SELECT * FROM locks_store',
        );
        await beforeLoss();
        await server.query('RENAME TABLE locks_store TO lost, backup TO locks_store; DROP TABLE lost');
      },
    },
    stalls: {
      async 'hang writes'() {
        const connection = await createConnection(server.url);
        await connection.query('LOCK TABLES locks_store READ');
        await sleep(STALL);
        await connection.end();
      },
    },
  };
}

export async function mongodb() {
  const set = await startReplicaSet();
  const onRows = (work) => withMongo(set.url, (db) => work(db.collection('locks_store'), db));
  return {
    ...set,
    /** A client's nine, and those of the one that replaces it. */
    maxConnections: 18,
    faults: {
      'freeze server': ({ choice, duration }) => freeze([set.nodes[Math.floor(choice * 3)]], duration),
    },
    losses: {
      async failover() {
        const primary = await set.primary();
        await primary.kill();
        await sleep(3000);
        await primary.restart();
        await set.primary();
      },
      flush: () => onRows((rows) => rows.drop()),
      async restore({ beforeLoss }) {
        await onRows((rows) => rows.aggregate([{ $out: 'backup' }]).toArray());
        await beforeLoss();
        await onRows((_, db) => db.renameCollection('backup', 'locks_store', { dropTarget: true }));
      },
    },
    stalls: {
      async 'silent replicas'() {
        const primary = await set.primary();
        await freeze(
          set.nodes.filter((node) => node !== primary),
          STALL,
        );
        await set.primary();
      },
    },
  };
}
