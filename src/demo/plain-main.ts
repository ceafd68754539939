import { Injectable, Logger, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Cron, ScheduleModule } from '@nestjs/schedule';
import { BoostLedger } from '../boost-ledger.js';
import { config } from '../config.js';
import { Database } from '../database.js';
import { SearchIndex } from '../search-index.js';

/** The same job with `@Cron` alone. */
@Injectable()
class PlainBoostExpiryService {
  constructor(
    private readonly db: Database,
    private readonly ledger: BoostLedger,
    private readonly search: SearchIndex,
  ) {}

  @Cron(config.BOOST_EXPIRY_CRON)
  async expireBoosts(): Promise<void> {
    const tick = new Date(Math.round(Date.now() / 1000) * 1000);
    const boosts = await this.ledger.expired(tick);
    Logger.log(
      `Expiring ${boosts.length} boosts for tick ${tick.toISOString()}, attempt 1`,
      'BoostExpiryService',
    );
    await this.search.demote(boosts.map((boost) => boost.listing_id));
    await this.db.transaction((transaction) => this.ledger.subtract(transaction, boosts));
  }
}

@Module({
  imports: [ScheduleModule.forRoot()],
  providers: [Database, BoostLedger, SearchIndex, PlainBoostExpiryService],
})
class PlainAppModule {}

(await NestFactory.createApplicationContext(PlainAppModule)).enableShutdownHooks();
Logger.log('Listening on no port', 'Marketplace');
