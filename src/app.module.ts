import { Module } from '@nestjs/common';
import { ScheduleModule } from '@nestjs/schedule';
import { LockModule } from 'nestjs-exclusive-cron';
import { DashboardModule } from 'nestjs-exclusive-cron/dashboard';
import { BoostExpiryService } from './boost-expiry.service.js';
import { BoostLedger } from './boost-ledger.js';
import { config } from './config.js';
import { Database } from './database.js';
import { ListingsController } from './listings.controller.js';
import { MessageCleanupService } from './message-cleanup.service.js';
import { SearchIndex } from './search-index.js';
import { SellerDigestService } from './seller-digest.service.js';
import { SellersController } from './sellers.controller.js';

const dashboard = config.DASHBOARD_TOKEN ? [DashboardModule.forRoot({ token: config.DASHBOARD_TOKEN })] : [];

@Module({
  imports: [ScheduleModule.forRoot(), LockModule.forRoot(), ...dashboard],
  controllers: [ListingsController, SellersController],
  providers: [
    Database,
    BoostLedger,
    SearchIndex,
    BoostExpiryService,
    MessageCleanupService,
    SellerDigestService,
  ],
})
export class AppModule {}
