import type { LeaseRow } from './lease-row.js';

/** The server's time, and how far tokens are ahead of it. */
export interface TokenClock {
  now: number;
  tokenOffset: number;
}

export const tokenAt = ({ now, tokenOffset }: TokenClock): number => Math.floor((now + tokenOffset) * 1000);

/** A shared counter would be a row that every grant has to write. So a token is the time, or one more than its key's last. */
export class Tokens {
  private last = 0;

  next(time: TokenClock, before?: LeaseRow): number {
    this.last = Math.max(tokenAt(time), (before?.token ?? 0) + 1, this.last + 1);
    return this.last;
  }

  /**
   * The row that a release leaves. A holder of several keys has the highest of their tokens, which the next holder of
   * each must exceed. With `time` the holder may be another client, which can have drawn any token up to this millisecond.
   */
  freed({ token }: LeaseRow, time?: TokenClock): LeaseRow {
    return { owner: null, until: 0, token: Math.max(token, this.last, time ? tokenAt(time) + 1000 : 0) };
  }
}
