import type { Clock } from '../../util/clock.js';
import type { AcquireRequest, LeaseRequest, RenewRequest } from '../lock-store.js';
import type { StoreWrite } from '../store-driver.js';
import type { CheckedView, Epoch } from './epoch.js';
import { type LeaseRow, TOKEN_KEPT } from './lease-row.js';
import type { Table } from './table.js';
import type { Tokens } from './tokens.js';
import type { Updater } from './updater.js';

const MAX_REMEMBERED = 10_000;
/** Added to a lease that is timed by an estimate of the server's clock, so that the estimate seldom falls short. */
const SLACK = 5;
/** A released row keeps its expiry, if that is this near, because changing an indexed column is slow. */
const NEAR = 60_000;

type ReleaseRequest = Omit<LeaseRequest, 'ttl'>;
type Inserted = { lease: LeaseRow; version: string };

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

  /**
   * Inserts a lease for each key that probably has no row. The read that follows has to check the epoch anyway, and
   * with the function given here it tells whether such a lease is sound, and its token.
   */
  async insertUnused(requests: AcquireRequest[]) {
    const { epoch, updater, table, tokens } = this.parts;
    const guess = epoch.estimate();
    if (!guess || guess.inGrace) return undefined;
    const inserted = new Map<AcquireRequest, Inserted>();
    const writes = new Map<string, StoreWrite>();
    for (const request of requests) {
      const { key, owner, ttl, waiter } = request;
      if (waiter || writes.has(key) || (this.written.get(key)?.expiresAt ?? 0) > guess.now) continue;
      const lease = { owner, until: guess.now + SLACK + ttl, token: tokens.next(guess), epoch: guess.epoch };
      const write = table.writeOf(key, null, lease, lease.until + TOKEN_KEPT);
      this.remember(key, lease, write);
      inserted.set(request, { lease, version: write.version });
      writes.set(key, write);
    }
    const began = this.clock.monotonic();
    await updater.write([...writes.values()]);
    const took = this.clock.monotonic() - began;

    return (request: AcquireRequest, view: CheckedView): number | undefined => {
      const { lease, version } = inserted.get(request) ?? {};
      if (!lease || view.rows.get(table.keyOf(request.key))?.version !== version) return undefined;
      // Its holder counts the TTL from before the insert, which was at least `took` before the view.
      const lastsItsTtl = lease.until >= view.now - took + request.ttl;
      const isTokenOnTime = view.tokenOffset === guess.tokenOffset && guess.now <= view.now + 1;
      return lastsItsTtl && isTokenOnTime ? lease.token : undefined;
    };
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
