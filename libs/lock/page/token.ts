/** An app can mount the dashboard twice, with two tokens. */
const STORED = `exclusive-cron ${location.pathname.replace(/\/$/, '')}`;
const MIN_LENGTH = 16;
const TOKEN = /^[!-~]+$/;

export const hasToken = (): boolean => sessionStorage.getItem(STORED) !== null;

/** What to send. Text that no header can carry is no token, and goes as a wrong one. */
export function token(): string {
  const text = sessionStorage.getItem(STORED) ?? '';
  return TOKEN.test(text) ? text : 'page';
}

export const setToken = (text: string): void => sessionStorage.setItem(STORED, text.trim());

/** A token in the fragment never reaches a server's log. The browser has escaped four of its characters. */
export function takeTokenFromAddress(): void {
  if (location.hash.length <= MIN_LENGTH) return;
  setToken(location.hash.slice(1).replace(/%(22|3C|3E|60)/g, decodeURIComponent));
  history.replaceState(null, '', location.pathname + location.search);
}
