import type { Clock } from '../../util/clock.js';
import type { AcquireRequest, RenewRequest } from '../lock-store.js';
import type { StoreWrite } from '../store-driver.js';
import type { CheckedView, Epoch } from './epoch.js';
import { type LeaseRow, type ReleaseRequest, TOKEN_KEPT } from './lease-row.js';
import type { Table } from './table.js';
import type { TokenClock, Tokens } from './tokens.js';
import type { Updater } from './updater.js';

const MAX_REMEMBERED = 10_000;
/** Added to a lease that is timed by an estimate of the server's clock, so that the estimate seldom falls short. */
const SLACK = 5;
/** A released row keeps its expiry, if that is this near, because changing an indexed column is slow. */
const NEAR = 60_000;

/** A lease that was inserted before any read, and timed by an estimate of the server's clock. */
export interface EarlyInsert {
  write: StoreWrite;
  token: number;
  guess: TokenClock;
  /** Milliseconds from the request to the end of the write. */
  took: number;
}

/** Whether the read after it shows that it was made, and that the estimate was good enough. */
export function isSound({ write, guess, took }: EarlyInsert, view: CheckedView): boolean {
  const wasMade = view.rows.get(write.key)?.version === write.version;
  // Its holder counts the TTL from its request, which was at least `took` before the view.
  const lastsItsTtl = guess.now + SLACK >= view.now - took;
  // A server may cut its time to whole milliseconds.
  const isTokenAhead = guess.now > view.now + 1;
  return wasMade && lastsItsTtl && !isTokenAhead && view.tokenOffset === guess.tokenOffset;
}

/** Writes that need no read before them. Where one guesses wrong, it is not made or does not count. */
export class LeaseShortcuts {
  /** Rows as this client last wrote them, or tried to. */
  private readonly written = new Map<string, { lease: LeaseRow; version: string; expiresAt: number }>();

  constructor(
    private readonly clock: Clock,
    private readonly parts: { epoch: Epoch; updater: Updater; table: Table<LeaseRow>; tokens: Tokens },
  ) {}

  remember(key: string, lease: LeaseRow, { version, expiresAt }: StoreWrite): void {
    if (this.written.size >= MAX_REMEMBERED) this.written.clear();
    this.written.set(key, { lease, version, expiresAt: expiresAt! });
  }

  /** Inserts a lease for each key that probably has no row. The epoch has to be read after an insert anyway. */
  async insertUnused(requests: AcquireRequest[]): Promise<Map<AcquireRequest, EarlyInsert>> {
    const { epoch, updater, table, tokens } = this.parts;
    const began = this.clock.monotonic();
    const guess = epoch.estimate();
    if (!guess || guess.inGrace) return new Map();
    const byKey = new Map<string, { request: AcquireRequest; write: StoreWrite; token: number }>();
    for (const request of requests) {
      const { key, owner, ttl, waiter } = request;
      if (waiter || byKey.has(key) || (this.written.get(key)?.expiresAt ?? 0) > guess.now) continue;
      // With no epoch, so that it cannot keep out a holder who is restoring this key.
      const lease = { owner, until: guess.now + SLACK + ttl, token: tokens.next(guess) };
      const write = table.writeOf(key, null, lease, lease.until + TOKEN_KEPT);
      this.remember(key, lease, write);
      byKey.set(key, { request, write, token: lease.token });
    }
    const inserts = [...byKey.values()];
    await updater.write(inserts.map(({ write }) => write));
    const took = this.clock.monotonic() - began;
    return new Map(inserts.map(({ request, write, token }) => [request, { write, token, guess, took }]));
  }

  /**
   * Renews the leases whose rows are as this client wrote them, and gives those. A body that blocks the event loop makes
   * each round trip cost a whole block.
   */
  async renewOwn(requests: RenewRequest[]): Promise<Set<RenewRequest>> {
    const { epoch, updater, table } = this.parts;
    const now = epoch.estimate()?.latest ?? Infinity;
    const writes = new Map<string, StoreWrite>();
    const tried: RenewRequest[] = [];
    for (const request of requests) {
      const { key, owner, ttl, grant } = request;
      const known = this.written.get(key);
      if (grant || known?.lease.owner !== owner || known.lease.until <= now || writes.has(key)) continue;
      const lease = { ...known.lease, until: Math.max(known.lease.until, now + ttl) };
      writes.set(key, table.writeOf(key, known.version, lease, lease.until + TOKEN_KEPT));
      this.remember(key, lease, writes.get(key)!);
      tried.push(request);
    }
    const overtaken = await updater.write([...writes.values()]);
    return new Set(tried.filter(({ key }) => !overtaken.has(table.keyOf(key))));
  }

  /** Frees the leases whose rows are as this client wrote them, and says for each whether it was still live. */
  async releaseOwn(requests: ReleaseRequest[]): Promise<Map<ReleaseRequest, boolean>> {
    const { epoch, updater, table, tokens } = this.parts;
    const { now = 0 } = epoch.estimate() ?? {};
    const wasLive = new Map<ReleaseRequest, boolean>();
    const writes = new Map<string, StoreWrite>();
    for (const request of requests) {
      const { key, owner } = request;
      const known = this.written.get(key);
      if (known?.lease.owner !== owner) continue;
      const freed = tokens.freed(known.lease);
      const isNear = known.lease.until > now && known.expiresAt < now + NEAR;
      const write = table.writeOf(key, known.version, freed, isNear ? known.expiresAt : now + TOKEN_KEPT);
      this.remember(key, freed, write);
      writes.set(key, write);
      wasLive.set(request, known.lease.until > now);
    }
    // A release that is lost only leaves a lease to expire.
    const overtaken = await updater.write([...writes.values()], { mayBeLost: true });
    return new Map([...wasLive].filter(([{ key }]) => !overtaken.has(table.keyOf(key))));
  }
}
