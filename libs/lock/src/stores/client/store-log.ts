import { Logger } from '@nestjs/common';
import type { Settings } from '../../config/settings.js';
import { describeTarget } from '../../config/store-url.js';
import type { LockStoreUnavailableError } from '../../errors.js';
import { printable, quote } from '../../util/text.js';
import type { Finding } from '../lock-store.js';
import { kindOf } from './failure.js';

const logger = new Logger('LockModule');

/** What the log says about the store: which one it is, where it is weak, and when it is away. */
export class StoreLog {
  /** The store in a few words, without credentials. */
  readonly name: string;
  /** Until the boot is over a refusal is thrown, not logged. */
  booted = false;
  private readonly warnedOf = new Set<string>();
  private loggedOutage?: LockStoreUnavailableError;

  constructor(settings: Settings) {
    const { target, redis, pool, mongo, source, prefix } = settings;
    this.name = target
      ? describeTarget(target)
      : `the app's ${redis ? 'Redis client' : pool ? 'pool' : mongo ? 'MongoDB client' : 'store'}`;
    logger.log(
      source
        ? printable(`Using ${this.name}, from ${source}, with the prefix ${quote(prefix)}`)
        : 'LOCK_URL is not set: locks and jobs are exclusive within this process only (memory:)',
    );
  }

  warnOf(findings: Finding[]): void {
    for (const { check, detail, logAtBoot } of findings) {
      if (!logAtBoot || this.warnedOf.has(check)) continue;
      this.warnedOf.add(check);
      logger.warn(printable(`${check}: ${detail} [${this.name}]`));
    }
  }

  /** One line for an outage, and one more if it turns out to be a refusal. */
  down(error: LockStoreUnavailableError): void {
    const isRefusal = kindOf(error) === 'refused';
    const isNews = !this.loggedOutage || (isRefusal && kindOf(this.loggedOutage) !== 'refused');
    if (!isNews || (isRefusal && !this.booted)) return;
    this.loggedOutage = error;
    logger[isRefusal ? 'error' : 'warn'](`${printable(error.message)} [${this.name}]`);
  }

  back(): void {
    if (this.loggedOutage) logger.log(`The lock store is back [${this.name}]`);
    this.loggedOutage = undefined;
  }

  reset(): void {
    logger.warn(
      `The lock store restarted or lost data, or its clock stepped; it grants nothing for a few seconds while instances restore what they know [${this.name}]`,
    );
  }
}
