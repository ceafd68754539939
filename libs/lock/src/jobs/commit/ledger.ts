import { Logger } from '@nestjs/common';
import { createHash } from 'node:crypto';

export const FENCES = 'exclusive_cron_fences';
export const COMMITS = 'exclusive_cron_commits';
/** Marks are kept for this long before the newest tick. */
export const DAYS_KEPT = 30;

/** One step of one tick, and who wants to commit it. */
export interface Mark {
  prefix: string;
  job: string;
  /** In milliseconds since 1970. */
  tick: number;
  step: string;
  token: number;
}

/** What the ledger held before a mark was written. */
export interface Precedent {
  highestToken: number;
  wasCommitted: boolean;
  /** Its mark, if it had one, has been pruned. */
  isTooOld: boolean;
}

/** The marks in the app's own database, reached through its open transaction. */
export interface Ledger {
  /** Writes the mark, whatever came before. Another transaction of the job waits or fails until this one ends. */
  write(mark: Mark): Promise<Precedent>;
  /** Dooms the transaction, so that nothing commits even if the caller swallows the refusal. MySQL has no way to. */
  abort?(): Promise<void>;
}

/** A name of fixed length for texts that together are too long for an index. */
export const digestOf = (...texts: string[]): string =>
  createHash('sha256').update(texts.join('\0')).digest('hex');

export function warnOfCreating(what: string): void {
  new Logger('ExclusiveCron').warn(
    `commitOnce is creating ${what}. If it has done so before, something dropped them, such as an ORM's schema update, and ticks that had committed can commit again`,
  );
}
