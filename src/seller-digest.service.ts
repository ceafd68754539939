import { Injectable, Logger } from '@nestjs/common';
import { type CronRun, ExclusiveJobsService, JobHandler } from 'nestjs-exclusive-cron';
import { Database } from './database.js';

const HANDLER = 'seller-digest';

interface Digest {
  sellerId: number;
}

const keyOf = (sellerId: number) => `${HANDLER}:${sellerId}`;

/** One stored schedule for each seller who wants a digest. */
@Injectable()
export class SellerDigestService {
  private readonly logger = new Logger(SellerDigestService.name);

  constructor(
    private readonly db: Database,
    private readonly jobs: ExclusiveJobsService,
  ) {}

  /** Gives the time of the next digest. */
  async subscribe(sellerId: number, hour: number, timeZone?: string): Promise<Date | undefined> {
    const key = keyOf(sellerId);
    await this.jobs.schedule<Digest>({
      key,
      handler: HANDLER,
      cron: `0 ${hour} * * *`,
      timeZone,
      data: { sellerId },
    });
    const [status] = await this.jobs.list({ keys: [key] });
    return status?.nextTick;
  }

  async unsubscribe(sellerId: number): Promise<void> {
    await this.jobs.unschedule(keyOf(sellerId));
  }

  /** A real app would send it by e-mail. */
  @JobHandler(HANDLER, '30s', { catchUp: '6h', retries: 2 })
  async send({ data: { sellerId } }: CronRun<Digest>): Promise<void> {
    const [{ listings, score }] = await this.db.query<{ listings: number; score: number }>(
      'SELECT count(*)::int AS listings, coalesce(sum(score), 0)::int AS score FROM listings WHERE seller_id = $1',
      [sellerId],
    );
    this.logger.log(`Digest for seller ${sellerId}: ${listings} listings with a score of ${score}`);
  }
}
