import { createHash, timingSafeEqual } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';

const digest = (text: string) => createHash('sha256').update(text).digest();

/** Why a request may not read or act. Only the dashboard's own page may, and only with the token if there is one. */
export function refusalOf(
  headers: IncomingHttpHeaders,
  token?: string,
): { status: number; message: string } | undefined {
  // A form cannot send a header. A script on another site can if the app's CORS is open, so its origin is checked too.
  const sent = headers['x-exclusive-cron'];
  const { origin, host, 'sec-fetch-site': site } = headers;
  const sameOrigin = site ? site === 'same-origin' : !origin || origin.replace(/^https?:\/\//, '') === host;
  if (typeof sent !== 'string' || !sameOrigin) {
    return {
      status: 403,
      message: 'Only the dashboard page may call this; for scripts there is exclusive-cron --json',
    };
  }
  const isWrong = token && !timingSafeEqual(digest(sent), digest(token));
  return isWrong ? { status: 401, message: 'The token is wrong' } : undefined;
}
