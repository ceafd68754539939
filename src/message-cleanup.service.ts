import { Injectable, Logger } from '@nestjs/common';
import { Cron } from '@nestjs/schedule';
import { type CronRun, ExclusiveCron } from 'nestjs-exclusive-cron';
import { config } from './config.js';
import { Database } from './database.js';

const BATCH = 1000;

@Injectable()
export class MessageCleanupService {
  private readonly logger = new Logger(MessageCleanupService.name);

  constructor(private readonly db: Database) {}

  /** Harmless to repeat, so it runs even while the lock store is down. */
  @Cron(config.MESSAGE_CLEANUP_CRON)
  @ExclusiveCron('message-cleanup', '30s', { onStoreDown: 'run' })
  async deleteOldMessages({ scheduledAt, signal }: CronRun): Promise<void> {
    const before = new Date(scheduledAt.getTime() - config.MESSAGE_RETENTION);
    let total = 0;
    for (let deleted = BATCH; deleted === BATCH; total += deleted) {
      signal.throwIfAborted();
      const batch = 'SELECT id FROM messages WHERE sent_at < $1 LIMIT $2 FOR UPDATE SKIP LOCKED';
      deleted = (
        await this.db.query(`DELETE FROM messages WHERE id IN (${batch}) RETURNING id`, [before, BATCH])
      ).length;
    }
    this.logger.log(`Deleted ${total} messages`);
  }
}
