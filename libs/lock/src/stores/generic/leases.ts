import type { Clock } from '../../util/clock.js';
import type { AcquireRequest, Answers, HeldLease, Refusal, RenewRequest } from '../lock-store.js';
import type { StoreDriver } from '../store-driver.js';
import type { CheckedView, Epoch } from './epoch.js';
import { inCalls } from './in-calls.js';
import { type LeaseRow, liveLease, type ReleaseRequest, TOKEN_KEPT } from './lease-row.js';
import { type EarlyInsert, isSound, LeaseShortcuts } from './lease-shortcuts.js';
import type { QueueChange, Queues } from './queues.js';
import { Table } from './table.js';
import { Tokens } from './tokens.js';
import { refuseDuringGrace, type Updater } from './updater.js';

/** The rules of leases. They hold without `LeaseShortcuts`, which only saves round trips. */
export class Leases {
  private readonly table: Table<LeaseRow>;
  private readonly tokens = new Tokens();
  private readonly shortcuts: LeaseShortcuts;

  constructor(
    private readonly options: { prefix: string; clock: Clock },
    private readonly parts: { driver: StoreDriver; epoch: Epoch; updater: Updater; queues: Queues },
  ) {
    this.table = new Table(options.prefix, 'lease');
    this.shortcuts = new LeaseShortcuts(options.clock, { ...parts, table: this.table, tokens: this.tokens });
  }

  async acquire(requests: AcquireRequest[]): Answers<number | Refusal> {
    const { clock } = this.options;
    const began = clock.monotonic();
    const answers = await this.grant(requests, await this.shortcuts.insertUnused(requests));
    // The key may have been granted, freed and swept before our insert arrived, so its token is drawn again.
    return clock.monotonic() - began > TOKEN_KEPT / 2 ? this.grant(requests) : answers;
  }

  async renew(requests: RenewRequest[]): Answers<boolean> {
    const quick = await this.shortcuts.renewOwn(requests);
    const others = await this.renewStored(requests.filter((request) => !quick.has(request)));
    return requests.map((request) => quick.has(request) || others.shift()!);
  }

  async release(requests: ReleaseRequest[]): Answers<boolean> {
    const quick = await this.shortcuts.releaseOwn(requests);
    const [others] = await Promise.all([
      this.releaseStored(requests.filter((request) => !quick.has(request))),
      this.parts.queues.wakeFirst([...quick.keys()].map(({ key }) => key)),
    ]);
    return requests.map((request) => quick.get(request) ?? others.shift()!);
  }

  async list(keys?: string[], onPage?: () => void): Promise<HeldLease[]> {
    const { epoch, driver } = this.parts;
    if (!keys) {
      const { now } = await epoch.read([]);
      return this.table.scan(driver, (key, value) => described(key, value(), now), onPage);
    }
    const found = inCalls([...new Set(keys)]).map(async (some) => {
      const view = await epoch.read(some.map((key) => this.table.keyOf(key)));
      return some.flatMap((key) => described(key, this.table.get(view, key), view.now) ?? []);
    });
    return (await Promise.all(found)).flat();
  }

  private async grant(
    requests: AcquireRequest[],
    inserts = new Map<AcquireRequest, EarlyInsert>(),
  ): Answers<number | Refusal> {
    const { updater, queues } = this.parts;
    const queueChanges = new Map<AcquireRequest, QueueChange>();
    const answers = await updater.run(requests, {
      keysOf: ({ key }) => [this.table.keyOf(key), queues.keyOf(key)],
      check: refuseDuringGrace,
      decide: (request, view) => {
        const insert = inserts.get(request);
        const answer = insert && isSound(insert, view) ? insert.token : this.decideGrant(request, view);
        const { key, waiter } = request;
        const isGranted = typeof answer === 'number';
        const change = waiter && { key, id: waiter.id, ticket: isGranted ? undefined : waiter.ticket };
        if (change) queues.noteWaiter(change);
        if (change && queues.needs(view, change)) queueChanges.set(request, change);
        else queueChanges.delete(request);
        return answer;
      },
    });
    await queues.apply([...queueChanges.values()]);
    return answers;
  }

  private decideGrant({ key, owner, ttl, waiter }: AcquireRequest, view: CheckedView): number | Refusal {
    const stored = this.table.get(view, key);
    const held = liveLease(stored, view.now);
    if (held && held.owner !== owner) {
      return { owner: held.owner, expiresIn: Math.ceil(held.until - view.now) };
    }
    const ahead = held ? undefined : this.parts.queues.firstAhead(view, key, waiter);
    if (ahead) return { owner: null, expiresIn: Math.ceil(ahead.until - view.now) };

    const token = this.tokens.next(view, stored);
    this.hold(view, key, { owner, until: view.now + ttl, token });
    return token;
  }

  private renewStored(requests: RenewRequest[]): Answers<boolean> {
    return this.parts.updater.run(requests, {
      keysOf: ({ key }) => [this.table.keyOf(key)],
      decide: ({ key, owner, ttl, grant }, view) => {
        const stored = this.table.get(view, key);
        const held = liveLease(stored, view.now);
        const isOwn = held?.owner === owner;
        if (!isOwn && !mayRestore(held, grant, view)) return false;
        const until = Math.max(isOwn ? held.until : 0, view.now + ttl);
        this.hold(view, key, { owner, until, token: Math.max(stored?.token ?? 0, grant?.token ?? 0) });
        return true;
      },
    });
  }

  private hold(view: CheckedView, key: string, held: LeaseRow): void {
    const lease = { ...held, epoch: view.epoch };
    this.shortcuts.remember(key, lease, this.table.set(view, key, lease, lease.until + TOKEN_KEPT));
  }

  private async releaseStored(requests: ReleaseRequest[]): Answers<boolean> {
    const { updater, queues } = this.parts;
    const leaving: QueueChange[] = [];
    const free = new Set<string>();
    const answers = await updater.run(requests, {
      keysOf: ({ key }) => [this.table.keyOf(key), queues.keyOf(key)],
      decide: ({ key, owner }, view) => {
        queues.noteWaiter({ key, id: owner });
        if (queues.needs(view, { key, id: owner })) leaving.push({ key, id: owner });
        const held = liveLease(this.table.get(view, key), view.now);
        if (!held || held.owner === owner) free.add(key);
        if (held?.owner !== owner) return false;
        this.table.set(view, key, this.tokens.freed(held, view), view.now + TOKEN_KEPT);
        return true;
      },
    });
    await queues.apply(leaving);
    await queues.wakeFirst([...free]);
    return answers;
  }
}

function described(key: string, stored: LeaseRow | undefined, now: number): HeldLease | undefined {
  const held = liveLease(stored, now);
  return held && { key, owner: held.owner!, expiresIn: Math.ceil(held.until - now) };
}

/** A copy of the data that lagged can still have the lease of the holder before, which nobody will restore. */
function mayRestore(held: LeaseRow | undefined, grant: RenewRequest['grant'], view: CheckedView): boolean {
  if (!view.inGrace) return false;
  if (!held) return true;
  return grant !== undefined && (held.epoch !== view.epoch || held.token < grant.token);
}
