import { Logger } from '@nestjs/common';
import type { Settings } from '../../config/settings.js';

/** Apart from PostgreSQL's names, and unlikely to be one of the app's own. */
export const rowTableOf = ({ table }: Pick<Settings, 'table'>): string => `${table}_store`;

export function logCreated(what: string): void {
  new Logger('LockModule').log(`Created ${what} for the lock store`);
}
