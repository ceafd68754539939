import type { LeaseRequest } from '../lock-store.js';

export type ReleaseRequest = Omit<LeaseRequest, 'ttl'>;

/** A row outlasts its lease by this long, to keep its token. After that the clock alone gives a higher one. */
export const TOKEN_KEPT = 10_000;

/** A lease that has been released has no owner. */
export interface LeaseRow {
  owner: string | null;
  until: number;
  token: number;
  /** The epoch that its holder had read when it wrote the row. A restore can replace a lease of any other. */
  epoch?: string;
}

export const liveLease = (lease: LeaseRow | undefined, now: number): LeaseRow | undefined =>
  lease && lease.until > now ? lease : undefined;
