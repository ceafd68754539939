import { token } from './token.js';
import type { Header } from './types.js';

const GIVE_UP_AFTER = 12_000;

export type Query = Record<string, string>;

export interface Answer<Data> {
  /** 0 if there was no answer. */
  status: number;
  /** Unset if the answer is not the dashboard's own, but a guard's or a proxy's. */
  header?: Header;
  /** The dashboard did not admit the request. */
  isRefusal?: boolean;
  data?: Data;
  error?: string;
}

/** Never rejects. */
export async function call<Data>(method: 'GET' | 'POST', route: string, query: Query): Promise<Answer<Data>> {
  const url = `${location.pathname.replace(/\/$/, '')}/${route}?${new URLSearchParams(query).toString()}`;
  const signal = AbortSignal.timeout(GIVE_UP_AFTER);
  try {
    const response = await fetch(url, { method, signal, headers: { 'X-Exclusive-Cron': token() } });
    const body = await response.json().catch(() => undefined);
    const isOwn = body?.header !== undefined || body?.isRefusal === true;
    return isOwn
      ? { ...body, status: response.status }
      : { status: response.status, error: foreign(response) };
  } catch {
    return { status: 0, error: 'The instance that serves this page does not answer' };
  }
}

function foreign({ status, redirected }: Response): string {
  if (status === 401 || status === 403 || redirected) {
    return 'The app refused the request: sign in to it, and reload';
  }
  return `The app, or a proxy in front of it, answered ${status} instead of the dashboard`;
}

export const read = <Data>(view: string, query: Query) => call<Data>('GET', 'state', { view, ...query });
