import { Injectable, Logger } from '@nestjs/common';
import { Cron } from '@nestjs/schedule';
import { type CronRun, ExclusiveCron } from 'nestjs-exclusive-cron';
import { setTimeout as sleep } from 'node:timers/promises';
import { config } from './config.js';
import { Database } from './database.js';

const BATCH = 1000;
/** Between batches, so that the database has time for requests. */
const PAUSE = 250;

@Injectable()
export class MessageCleanupService {
  private readonly logger = new Logger(MessageCleanupService.name);

  constructor(private readonly db: Database) {}

  /** Harmless to repeat, so it runs even while the lock store is down. It can take long, so it hands over in a deploy. */
  @Cron(config.MESSAGE_CLEANUP_CRON)
  @ExclusiveCron('message-cleanup', '30s', { onStoreDown: 'run' })
  async deleteOldMessages({ scheduledAt, resumeFrom, checkpoint, progress }: CronRun): Promise<void> {
    const before = new Date(scheduledAt.getTime() - config.MESSAGE_RETENTION);
    let deleted: number = resumeFrom ?? 0;
    const total = deleted + (await this.count(before));
    this.logger.log(`Deleting messages, ${deleted} of ${total} done`);
    for (;;) {
      const batch = await this.deleteBatch(before);
      deleted += batch;
      if (batch < BATCH) break;
      progress(deleted, total);
      // During a shutdown this throws, and another instance continues from here.
      await checkpoint(deleted);
      await sleep(PAUSE);
    }
    this.logger.log(`Deleted ${deleted} messages`);
  }

  private async count(before: Date): Promise<number> {
    const [{ count }] = await this.db.query<{ count: number }>(
      'SELECT count(*)::int FROM messages WHERE sent_at < $1',
      [before],
    );
    return count;
  }

  private async deleteBatch(before: Date): Promise<number> {
    const batch = 'SELECT id FROM messages WHERE sent_at < $1 LIMIT $2 FOR UPDATE SKIP LOCKED';
    return (await this.db.query(`DELETE FROM messages WHERE id IN (${batch}) RETURNING id`, [before, BATCH]))
      .length;
  }
}
