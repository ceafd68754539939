import type { Clock } from '../../util/clock.js';
import type {
  AcquireRequest,
  Answers,
  HeldLease,
  LeaseRequest,
  Refusal,
  RenewRequest,
} from '../lock-store.js';
import type { StoreDriver, StoreWrite } from '../store-driver.js';
import type { CheckedView, Epoch } from './epoch.js';
import type { QueueChange, Queues } from './queues.js';
import { Table, type View } from './table.js';
import { refuseDuringGrace, type Updater } from './updater.js';

/** A row outlasts its lease by this long, to keep its token. After that the clock alone gives a higher one. */
const TOKEN_KEPT = 10_000;
const MAX_REMEMBERED = 10_000;

interface Lease {
  owner: string | null;
  until: number;
  token: number;
  /** In which it was granted or last renewed. */
  epoch?: string;
}

/** A lease as this client last wrote it. */
interface Remembered {
  lease: Lease;
  version: string;
  /** The server's time less the monotonic clock. */
  clockOffset: number;
}

type ReleaseRequest = Omit<LeaseRequest, 'ttl'>;

export class Leases {
  private readonly table: Table<Lease>;
  /** For speed: the release of one of these needs no read. */
  private readonly remembered = new Map<string, Remembered>();
  private lastToken = 0;

  constructor(
    private readonly options: { prefix: string; clock: Clock },
    private readonly parts: { driver: StoreDriver; epoch: Epoch; updater: Updater; queues: Queues },
  ) {
    this.table = new Table(options.prefix, 'lease');
  }

  async acquire(requests: AcquireRequest[]): Answers<number | Refusal> {
    const { clock } = this.options;
    const began = clock.monotonic();
    const answers = await this.grant(requests);
    // The key may have been granted, freed and swept between the read and the write, so its token is drawn again.
    return clock.monotonic() - began > TOKEN_KEPT / 2 ? this.grant(requests) : answers;
  }

  renew(requests: RenewRequest[]): Answers<boolean> {
    return this.parts.updater.run(requests, {
      keysOf: ({ key }) => [this.table.keyOf(key)],
      decide: ({ key, owner, ttl, grant }, view) => {
        const stored = this.table.get(view, key);
        const held = liveLease(stored, view);
        const isOwn = held?.owner === owner;
        if (!isOwn && !mayRestore(held, grant, view)) return false;
        const until = Math.max(isOwn ? held.until : 0, view.now + ttl);
        this.hold(view, key, { owner, until, token: Math.max(stored?.token ?? 0, grant?.token ?? 0) });
        return true;
      },
    });
  }

  async release(requests: ReleaseRequest[]): Answers<boolean> {
    const quick = await this.releaseRemembered(requests);
    const [others] = await Promise.all([
      this.releaseStored(requests.filter((request) => !quick.has(request))),
      this.parts.queues.wakeFirst([...quick.keys()].map(({ key }) => key)),
    ]);
    return requests.map((request) => quick.get(request) ?? others.shift()!);
  }

  async list(keys?: string[], onPage?: () => void): Promise<HeldLease[]> {
    const view = await this.parts.epoch.read([...new Set(keys)].map((key) => this.table.keyOf(key)));
    const describe = (key: string, stored?: Lease) => {
      const held = liveLease(stored, view);
      return held && { key, owner: held.owner!, expiresIn: Math.ceil(held.until - view.now) };
    };
    if (keys) return keys.flatMap((key) => describe(key, this.table.get(view, key)) ?? []);
    return this.table.scan(this.parts.driver, (key, value) => describe(key, value()), onPage);
  }

  private async grant(requests: AcquireRequest[]): Answers<number | Refusal> {
    const { updater, queues } = this.parts;
    const queueChanges = new Map<AcquireRequest, QueueChange>();
    const answers = await updater.run(requests, {
      keysOf: ({ key }) => [this.table.keyOf(key), queues.keyOf(key)],
      check: refuseDuringGrace,
      decide: (request, view) => {
        const answer = this.decideGrant(request, view);
        const { key, waiter } = request;
        const change = waiter && {
          key,
          id: waiter.id,
          ticket: typeof answer === 'number' ? undefined : waiter.ticket,
        };
        if (change && queues.needs(view, change)) queueChanges.set(request, change);
        else queueChanges.delete(request);
        return answer;
      },
    });
    if (queueChanges.size > 0) await queues.apply([...queueChanges.values()]);
    return answers;
  }

  private decideGrant({ key, owner, ttl, waiter }: AcquireRequest, view: CheckedView): number | Refusal {
    const stored = this.table.get(view, key);
    const held = liveLease(stored, view);
    if (held && held.owner !== owner)
      {return { owner: held.owner, expiresIn: Math.ceil(held.until - view.now) };}
    const ahead = held ? undefined : this.parts.queues.firstAhead(view, key, waiter);
    if (ahead) return { owner: null, expiresIn: Math.ceil(ahead.until - view.now) };

    this.lastToken = Math.max(view.tokenFloor, (stored?.token ?? 0) + 1, this.lastToken + 1);
    this.hold(view, key, { owner, until: view.now + ttl, token: this.lastToken });
    return this.lastToken;
  }

  /** It is remembered before it is stored. If the write fails, no row has that version, and the release reads first. */
  private hold(view: CheckedView, key: string, lease: Lease): void {
    lease.epoch = view.epoch;
    const { version } = this.table.set(view, key, lease, lease.until + TOKEN_KEPT);
    if (this.remembered.size >= MAX_REMEMBERED) this.remembered.clear();
    this.remembered.set(key, { lease, version, clockOffset: view.now - this.options.clock.monotonic() });
  }

  /** Gives the answers of those that it could free without a read. */
  private async releaseRemembered(requests: ReleaseRequest[]): Promise<Map<ReleaseRequest, boolean>> {
    const wasLive = new Map<ReleaseRequest, boolean>();
    const writes: StoreWrite[] = [];
    for (const request of requests) {
      const known = this.remembered.get(request.key);
      if (known?.lease.owner !== request.owner) continue;
      this.remembered.delete(request.key);
      const now = this.options.clock.monotonic() + known.clockOffset;
      writes.push(this.table.writeOf(request.key, known.version, this.freed(known.lease), now + TOKEN_KEPT));
      wasLive.set(request, known.lease.until > now);
    }
    // A release that is lost only leaves a lease to expire.
    const overtaken = await this.parts.updater.write(writes, { mayBeLost: true });
    for (const request of wasLive.keys())
      {if (overtaken.has(this.table.keyOf(request.key))) wasLive.delete(request);}
    return wasLive;
  }

  private async releaseStored(requests: ReleaseRequest[]): Answers<boolean> {
    const { updater, queues } = this.parts;
    const leaving: QueueChange[] = [];
    const free = new Set<string>();
    const answers = await updater.run(requests, {
      keysOf: ({ key }) => [this.table.keyOf(key), queues.keyOf(key)],
      decide: ({ key, owner }, view) => {
        if (queues.needs(view, { key, id: owner })) leaving.push({ key, id: owner });
        const held = liveLease(this.table.get(view, key), view);
        if (!held || held.owner === owner) free.add(key);
        if (held?.owner !== owner) return false;
        // Its holder may be another client, which can have drawn any token up to the end of this millisecond.
        this.table.set(view, key, this.freed(held, view.tokenFloor + 1000), view.now + TOKEN_KEPT);
        return true;
      },
    });
    await queues.apply(leaving);
    await queues.wakeFirst([...free]);
    return answers;
  }

  /** A holder of several keys has the highest of their tokens, which the next holder of each must exceed. */
  private freed({ token }: Lease, floor = 0): Lease {
    return { owner: null, until: 0, token: Math.max(token, this.lastToken, floor) };
  }
}

const liveLease = (lease: Lease | undefined, { now }: View) =>
  lease && lease.until > now ? lease : undefined;

/** A copy of the data that lagged can still have the lease of the holder before, which nobody will restore. */
function mayRestore(held: Lease | undefined, grant: RenewRequest['grant'], view: CheckedView): boolean {
  if (!view.inGrace) return false;
  if (!held) return true;
  return grant !== undefined && (held.epoch !== view.epoch || held.token < grant.token);
}
