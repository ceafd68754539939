import type { Settings } from '../config/settings.js';
import { LockStoreUnavailableError } from '../errors.js';
import type { Refusal } from '../stores/lock-store.js';
import type { StoreLink } from '../stores/store-link.js';
import type { Stores } from '../stores/stores.js';
import type { LeaseDesk } from './lease-desk.js';
import { LeaseGroup } from './lease-group.js';
import { Lease } from './lease.js';
import { type LockPlan, slotName } from './lock-plan.js';
import { newOwner } from './owner.js';
import { WaitingLine } from './waiting-line.js';

const MAX_WAITERS = 100_000;

const slotsOf = (key: string, limit: number) =>
  Array.from({ length: limit }, (_, slot) => slotName(key, slot));
const lineName = (key: string, plan: LockPlan) => `${plan.limit}:${key}`;
const anyOf = <T>(items: T[]) => items[Math.floor(Math.random() * items.length)];

/** Builds semaphores, waiting and several keys out of single leases, once for every store. */
export class LockTaker {
  private readonly lines = new Map<string, WaitingLine>();
  private readonly linesById = new Map<string, WaitingLine>();
  private readonly listening = new Set<StoreLink>();
  private waiting = 0;

  constructor(
    private readonly desk: LeaseDesk,
    private readonly stores: Stores,
    private readonly settings: Settings,
  ) {}

  /** A refusal only if it does not wait. */
  take(plan: LockPlan, waits: boolean): Promise<Lease | LeaseGroup | Refusal> {
    const waitingSince = waits ? this.settings.clock.monotonic() : undefined;
    return plan.keys.length === 1
      ? this.takeOne(plan.keys[0], plan, waitingSince)
      : this.takeAll(plan, waitingSince);
  }

  close(error: unknown): void {
    for (const line of this.lines.values()) line.close(error);
  }

  private takeOne(key: string, plan: LockPlan, waitingSince?: number): Promise<Lease | Refusal> {
    if (waitingSince !== undefined && this.lines.size && this.lines.has(lineName(key, plan))) {
      return this.waitFor(key, plan, waitingSince, null);
    }
    const tried = plan.limit === 1 ? this.desk.ask(slotName(key), plan) : this.tryAnySlot(key, plan);
    return waitingSince === undefined
      ? tried
      : tried.then((answer) =>
          answer instanceof Lease ? answer : this.waitFor(key, plan, waitingSince, answer.owner),
        );
  }

  /** Holds one slot at most at any moment, so that it never causes another caller to be refused wrongly. */
  private async tryAnySlot(key: string, plan: LockPlan): Promise<Lease | Refusal> {
    let untried = slotsOf(key, plan.limit);
    for (let tries = 1; ; tries++) {
      const slot = anyOf(untried);
      const answer = await this.desk.ask(slot, plan);
      if (answer instanceof Lease) return answer;
      untried = untried.filter((other) => other !== slot);
      if (tries % 2 === 0 && untried.length > 1) {
        const taken = new Set((await this.stores.leases(untried)).map((lease) => lease.key));
        untried = untried.filter((other) => !taken.has(other));
      }
      if (!untried.length) return answer;
    }
  }

  private async waitFor(
    key: string,
    plan: LockPlan,
    waitingSince: number,
    holder: string | null,
  ): Promise<Lease> {
    const name = lineName(key, plan);
    const { clock, instanceId } = this.settings;

    const link = this.stores.linkFor(slotName(key));
    if (link.outage) throw link.outage;
    if (this.waiting >= MAX_WAITERS) {
      throw new LockStoreUnavailableError(
        'overloaded',
        `${MAX_WAITERS} callers are already waiting in this process`,
      );
    }
    plan.signal?.throwIfAborted();

    let line = this.lines.get(name);
    if (!line) {
      const id = newOwner(instanceId);
      line = new WaitingLine(
        id,
        key,
        slotsOf(key, plan.limit),
        holder,
        { desk: this.desk, stores: this.stores, clock },
        () => {
          this.lines.delete(name);
          this.linesById.delete(id);
        },
      );
      this.lines.set(name, line);
      this.linesById.set(id, line);
      if (this.listening.size < this.listening.add(link).size) {
        link.store.onWake?.((waiterId) => this.linesById.get(waiterId)?.wake());
      }
    }
    this.waiting++;
    try {
      // From the call, not from its first refusal, or a slow reply would cost it its place.
      const ticket = Math.floor(link.time.now() - (clock.monotonic() - waitingSince));
      return await line.join(plan, ticket, waitingSince + plan.wait);
    } finally {
      this.waiting--;
    }
  }

  /** Only ever waits for a key above all that it holds, which rules out deadlock. */
  private async takeAll(plan: LockPlan, waitingSince?: number): Promise<LeaseGroup | Refusal> {
    const held: Lease[] = [];
    let group: LeaseGroup | undefined;
    try {
      // A caller that cannot wait begins with the first key alone, so that of two who want the same keys one wins.
      if (waitingSince !== undefined) await this.takeNext(plan, held);
      while (held.length < plan.keys.length) {
        const first = await this.takeOne(plan.keys[held.length], plan, waitingSince);
        if (!(first instanceof Lease)) return first;
        held.push(first);
        await this.takeNext(plan, held);
      }
      const token = Math.max(...held.map(({ fencingToken }) => fencingToken));
      // Shards count separately, and the next holder of any of the keys must get a higher token than this.
      if (this.stores.links.length > 1) {
        const links = new Set(
          plan.keys.flatMap((key) => slotsOf(key, plan.limit)).map((slot) => this.stores.linkFor(slot)),
        );
        await Promise.all([...links].map((link) => link.call(() => link.store.raiseTokens(token))));
      }
      if (held.some((lease) => lease.ended)) {
        throw new LockStoreUnavailableError('too-late', 'one key was lost while waiting for the others');
      }
      return (group = new LeaseGroup(plan.key, token, held));
    } finally {
      if (!group) await Promise.all(held.map((lease) => lease.release()));
    }
  }

  /** Asks for all the keys still missing, and keeps those before the first that it did not get. */
  private async takeNext(plan: LockPlan, held: Lease[]): Promise<void> {
    const answers = await Promise.allSettled(
      plan.keys.slice(held.length).map((key) => this.takeOne(key, plan)),
    );
    const leases = answers.map(
      (answer) => 'value' in answer && answer.value instanceof Lease && answer.value,
    );
    const gap = leases.indexOf(false);
    held.push(...(leases.splice(0, gap < 0 ? leases.length : gap) as Lease[]));
    if (gap < 0) return;
    await Promise.all(leases.filter((lease) => lease !== false).map((lease) => lease.release()));
    if ('reason' in answers[gap]) throw answers[gap].reason;
  }
}
