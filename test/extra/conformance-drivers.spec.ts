import mongoose from 'mongoose';
import mysql from 'mysql2/promise';
import { MongoServer, MysqlServer, startReplicaSet, withMongo } from '../../libs/dev-servers/src/index.js';
import { conform } from '../support/conform.js';

const onMysql = {
  loseData: (server, prefix) => server.query(`DELETE FROM locks_store WHERE name LIKE '${prefix}/%'`),
};
const onMongo = {
  loseData: ({ url }, prefix) =>
    withMongo(url, (db) => db.collection('locks_store').deleteMany({ _id: new RegExp(`^${prefix}/`) })),
};

conform('MySQL', () => MysqlServer.start(), onMysql);

conform(
  "MariaDB with every default against it, through the app's pool",
  async () => {
    const args = [
      '--transaction-isolation=SERIALIZABLE',
      '--default-time-zone=+05:45',
      '--sql-mode=ORACLE,NO_BACKSLASH_ESCAPES,ANSI_QUOTES,EMPTY_STRING_IS_NULL',
      '--character-set-server=latin1',
      '--collation-server=latin1_swedish_ci',
      '--default-storage-engine=MyISAM',
      '--autocommit=0',
      '--sql-safe-updates',
      '--log-bin',
      '--binlog-format=STATEMENT',
    ];
    const server = await MysqlServer.start({ program: 'mariadb', args });
    const pool = mysql.createPool({ uri: server.url, rowsAsArray: true, typeCast: false });
    return { options: { pool, table: 'mutexes' }, stop: () => pool.end().then(() => server.stop()) };
  },
  { childModule: false },
);

conform('a MongoDB replica set', () => startReplicaSet(), onMongo);

conform(
  'a standalone MongoDB, through a Mongoose connection',
  async () => {
    const server = await MongoServer.start();
    const mongo = await mongoose.createConnection(server.url).asPromise();
    return { url: server.url, options: { mongo }, stop: () => mongo.close().then(() => server.stop()) };
  },
  { ...onMongo, childModule: false },
);
