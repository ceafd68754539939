import { messageOf } from '../../../util/text.js';
import { codeOf, refused } from '../../client/failure.js';

export const NO_SUCH_TABLE = 1146;
export const LOCK_WAIT_TIMEOUT = 1205;
export const DEADLOCK = 1213;
const NO_SUCH_COLUMN = 1054;
const READ_ONLY = new Set<unknown>([1290, 1792, 1836]);

const REFUSALS = new Set<unknown>([
  1044, // no access to the database
  1045, // wrong password
  1046, // a pool without a database
  1049, // no such database
  1130, // this host may not connect
  1142, // no permission
  1143, // none for a column
  1698, // wrong way of logging in
  1820, // the password has expired
  1862, // the same, at login
  3118, // the account is locked
  4151, // the same, on MariaDB
  3159, // TLS is required
]);

export const errorNumberOf = (error: unknown): unknown => (Object(error) as { errno?: unknown }).errno;

/** Anything but an answer of a server that takes writes. */
export const breaksConnections = (error: unknown): boolean =>
  !('sqlState' in Object(error)) || READ_ONLY.has(errorNumberOf(error));

/** The error itself, unless it says that the settings are wrong. */
export function asRefusal(error: unknown, table: string): unknown {
  const text = messageOf(error);
  if (errorNumberOf(error) === NO_SUCH_COLUMN) {
    return refused(
      `it already has a table ${table} that is not this library's. Set LOCK_TABLE to another name`,
    );
  }
  if (text.includes('allowPublicKeyRetrieval')) {
    return refused(
      'the password is wrong, or the server wants it encrypted. Add ?ssl-mode=REQUIRED, or on a network that you trust ?allowPublicKeyRetrieval=true',
    );
  }
  if (codeOf(error) === 'HANDSHAKE_SSL_ERROR' && /certificate/i.test(text)) {
    return refused(
      `${text}. Name the issuer's certificate with ?ssl-ca=, or accept any with ?ssl-mode=REQUIRED`,
    );
  }
  return REFUSALS.has(errorNumberOf(error)) || codeOf(error) === 'HANDSHAKE_NO_SSL_SUPPORT'
    ? refused(text)
    : error;
}
