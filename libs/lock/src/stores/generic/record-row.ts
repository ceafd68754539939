import type { Log } from './log.js';

/** When a record's time is up. Each swap with a TTL starts one with a new id. */
export interface Countdown {
  id: string;
  until: number;
}

/** A deleted record is a row with no body, until it is swept. */
export interface RecordRow {
  body?: string;
  countdown?: Countdown;
  log?: Log;
}
