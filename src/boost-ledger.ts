import { Injectable } from '@nestjs/common';
import type pg from 'pg';
import { Database } from './database.js';

export interface Boost {
  id: number;
  listing_id: number;
  points: number;
}

/** Reads, then writes, as most application code does: two runs at once subtract the same boost twice. */
@Injectable()
export class BoostLedger {
  constructor(private readonly db: Database) {}

  expired(at: Date): Promise<Boost[]> {
    return this.db.query(
      'SELECT id, listing_id, points FROM boosts WHERE NOT subtracted AND expires_at <= $1 ORDER BY listing_id',
      [at],
    );
  }

  async subtract(transaction: pg.PoolClient, boosts: Boost[]): Promise<void> {
    for (const { id, listing_id, points } of boosts) {
      await transaction.query('UPDATE listings SET score = score - $1 WHERE id = $2', [points, listing_id]);
      await transaction.query('UPDATE boosts SET subtracted = true WHERE id = $1', [id]);
    }
  }
}
