import { Injectable, Logger, type OnModuleDestroy, type OnModuleInit } from '@nestjs/common';
import pg from 'pg';
import { config } from './config.js';

const SCHEMA = `
  SELECT pg_advisory_xact_lock(hashtext('marketplace'));
  CREATE TABLE IF NOT EXISTS listings (id serial PRIMARY KEY, title text NOT NULL, score int NOT NULL);
  ALTER TABLE listings ADD COLUMN IF NOT EXISTS seller_id int NOT NULL DEFAULT 1;
  CREATE TABLE IF NOT EXISTS boosts (
    id serial PRIMARY KEY,
    listing_id int NOT NULL REFERENCES listings,
    points int NOT NULL,
    expires_at timestamptz NOT NULL,
    subtracted boolean NOT NULL DEFAULT false
  );
  CREATE TABLE IF NOT EXISTS messages (id serial PRIMARY KEY, body text NOT NULL, sent_at timestamptz NOT NULL DEFAULT now());
  INSERT INTO listings (title, score) SELECT unnest(ARRAY['Bicycle', 'Bookcase', 'Kettle']), 100 WHERE NOT EXISTS (SELECT FROM listings);`;

@Injectable()
export class Database implements OnModuleInit, OnModuleDestroy {
  private readonly logger = new Logger(Database.name);
  private pool!: pg.Pool;
  private embedded?: { url: string; stop(): Promise<void> };

  async onModuleInit(): Promise<void> {
    if (!config.DATABASE_URL) {
      this.logger.log('DATABASE_URL is not set: using a temporary PGlite');
      this.embedded = await (await import('../libs/dev-servers/src/pglite-server.js')).startPglite();
    }
    this.pool = new pg.Pool({ connectionString: config.DATABASE_URL ?? this.embedded?.url, max: 4 });
    this.pool.on('error', (error) => this.logger.warn(error.message));
    await this.pool.query(SCHEMA);
  }

  async onModuleDestroy(): Promise<void> {
    await this.pool?.end();
    await this.embedded?.stop();
  }

  async query<Row>(text: string, values?: unknown[]): Promise<Row[]> {
    return (await this.pool.query(text, values)).rows;
  }

  async transaction<T>(work: (client: pg.PoolClient) => Promise<T>): Promise<T> {
    const client = await this.pool.connect();
    try {
      await client.query('BEGIN');
      const result = await work(client);
      await client.query('COMMIT');
      return result;
    } catch (error) {
      await client.query('ROLLBACK');
      throw error;
    } finally {
      client.release();
    }
  }
}
