import {
  BadRequestException,
  Controller,
  Get,
  NotFoundException,
  Param,
  ParseIntPipe,
  Post,
} from '@nestjs/common';
import { WithLock } from 'nestjs-exclusive-cron';
import { Database } from './database.js';

const POINTS = 10;
const MAX_ACTIVE_BOOSTS = 3;

@Controller('listings')
export class ListingsController {
  constructor(private readonly db: Database) {}

  @Get()
  list() {
    return this.db.query('SELECT id, title, score FROM listings ORDER BY id');
  }

  /** Without the lock, buyers on two instances could both count two boosts and both add a third. */
  @Post(':id/boosts')
  @WithLock((id: number) => `listing:${id}`, '5s', { wait: '2s' })
  async buyBoost(@Param('id', ParseIntPipe) id: number) {
    const [listing] = await this.db.query<{ active: number }>(
      'SELECT (SELECT count(*)::int FROM boosts WHERE listing_id = l.id AND NOT subtracted) AS active FROM listings l WHERE id = $1::numeric',
      [id],
    );
    if (!listing) throw new NotFoundException(`There is no listing ${id}`);
    if (listing.active >= MAX_ACTIVE_BOOSTS) {
      throw new BadRequestException(`A listing has at most ${MAX_ACTIVE_BOOSTS} boosts at a time`);
    }
    const [boosted] = await this.db.query(
      `WITH boost AS (INSERT INTO boosts (listing_id, points, expires_at) VALUES ($1, $2, now() + interval '1 minute'))
       UPDATE listings SET score = score + $2 WHERE id = $1 RETURNING id, title, score`,
      [id, POINTS],
    );
    return boosted;
  }
}
