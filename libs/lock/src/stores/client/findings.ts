import { quote } from '../../util/text.js';
import type { Finding } from '../lock-store.js';

export const ok = (check: string, detail: string): Finding => ({ check, level: 'ok', detail });

/** A guarantee is weaker because of it, so the boot log says it too. */
export const weak = (check: string, detail: string): Finding => ({
  check,
  level: 'warn',
  detail,
  logAtBoot: true,
});

export const polls = (): Finding =>
  ok('notifications', 'this store has none, so instances poll twice a second');

export const ignoredParameters = (names: string[]): Finding[] =>
  names.length > 0
    ? [weak('URL', `these parameters have no effect here: ${names.map(quote).join(', ')}`)]
    : [];
