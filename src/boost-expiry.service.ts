import { Injectable, Logger } from '@nestjs/common';
import { Cron } from '@nestjs/schedule';
import { commitOnce, CommitRefusedError, type CronRun, ExclusiveCron } from 'nestjs-exclusive-cron';
import { BoostLedger } from './boost-ledger.js';
import { config } from './config.js';
import { Database } from './database.js';
import { SearchIndex } from './search-index.js';

@Injectable()
export class BoostExpiryService {
  private readonly logger = new Logger(BoostExpiryService.name);

  constructor(
    private readonly db: Database,
    private readonly ledger: BoostLedger,
    private readonly search: SearchIndex,
  ) {}

  /** Harmful to repeat. With `commitOnce` it is safe to run again after a crash. */
  @Cron(config.BOOST_EXPIRY_CRON)
  @ExclusiveCron('boost-expiry', '2s', { onCrash: 'rerun', catchUp: '6h' })
  async expireBoosts(run: CronRun): Promise<void> {
    const boosts = await this.ledger.expired(run.scheduledAt);
    this.logger.log(
      `Expiring ${boosts.length} boosts for tick ${run.scheduledAt.toISOString()}, attempt ${run.attempt}`,
    );
    await this.search.demote(
      boosts.map((boost) => boost.listing_id),
      run.signal,
    );
    try {
      await this.db.transaction(async (transaction) => {
        await commitOnce((text, values) => transaction.query(text, values), run);
        await this.ledger.subtract(transaction, boosts);
      });
    } catch (error) {
      // The first attempt died just after its commit: the work is done.
      if (!(error instanceof CommitRefusedError && error.reason === 'already-committed')) throw error;
    }
  }
}
