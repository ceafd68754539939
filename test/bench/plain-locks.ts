import { MongoClient } from 'mongodb';
import mysql from 'mysql2/promise';
import { randomUUID } from 'node:crypto';
import pg from 'pg';

let keysMade = 0;
/** A key that has never been locked, as an order's id mostly is. */
export const unused = (key) => `${key}:${keysMade++}`;

const withFresh = (lock) => ({ lock, fresh: (key) => lock(unused(key)), same: () => lock('same') });

/** What a team would write by hand on each database: no token, queue or renewal, and durable writes. */
export const PLAIN = {
  async 'upsert and delete'(url) {
    const pool = new pg.Pool({ connectionString: url, max: 20 });
    await pool.query(
      'CREATE TABLE IF NOT EXISTS plain (resource text PRIMARY KEY, owner text, expires_at timestamptz)',
    );
    const text = `INSERT INTO plain VALUES ($1, $2, now() + interval '10 s') ON CONFLICT (resource) DO UPDATE SET owner = $2, expires_at = EXCLUDED.expires_at WHERE plain.expires_at < now()`;
    return withFresh(async (key) => {
      const values = [key, randomUUID()];
      if (!(await pool.query({ name: 'take', text, values })).rowCount) throw new Error('held');
      return () =>
        pool.query({ name: 'free', text: 'DELETE FROM plain WHERE resource = $1 AND owner = $2', values });
    });
  },

  async 'INSERT and DELETE'(uri) {
    const pool = mysql.createPool({ uri, connectionLimit: 20, flags: ['-FOUND_ROWS'] });
    await pool.query(
      'CREATE TABLE IF NOT EXISTS plain (name VARBINARY(255) PRIMARY KEY, owner CHAR(36), expires_at DATETIME(3))',
    );
    const take = `INSERT INTO plain VALUES (?, ?, NOW(3) + INTERVAL 10 SECOND) ON DUPLICATE KEY UPDATE
      owner = IF(expires_at < NOW(3), VALUES(owner), owner), expires_at = IF(expires_at < NOW(3), VALUES(expires_at), expires_at)`;
    return withFresh(async (key) => {
      const values = [key, randomUUID()];
      if (!(await pool.execute(take, values))[0].affectedRows) throw new Error('held');
      return () => pool.execute('DELETE FROM plain WHERE name = ? AND owner = ?', values);
    });
  },

  async 'updateOne and deleteOne'(url) {
    const client = await MongoClient.connect(url, { writeConcern: { w: 'majority', journal: true } });
    const plain = client.db().collection('plain');
    return withFresh(async (_id) => {
      const owner = randomUUID();
      const $set = { owner, expiresAt: new Date(Date.now() + 10_000) };
      await plain.updateOne({ _id, expiresAt: { $lt: new Date() } }, { $set }, { upsert: true });
      return () => plain.deleteOne({ _id, owner });
    });
  },
};
