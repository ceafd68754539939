import type { Clock } from '../clock.js';
import { LockStoreUnavailableError, LockTimeoutError } from '../errors.js';
import { type Refusal, WAITER_TTL } from '../stores/lock-store.js';
import type { Stores } from '../stores/stores.js';
import type { LeaseDesk } from './lease-desk.js';
import { Lease } from './lease.js';
import type { LockPlan } from './lock-plan.js';
import { instanceOf } from './owner.js';

const FIRST_POLL = 10;
const SLOWEST_POLL = WAITER_TTL / 4;

interface Waiter {
  plan: LockPlan;
  /** When it arrived, on the store's clock. */
  ticket: number;
  finish(outcome: Lease | { error: unknown }): void;
}

/**
 * This process's waiters for one key, in order of arrival. Only the first stands in the store's queue, with its own
 * ticket, so the order holds across processes and the store's work does not grow with the number of waiters.
 */
export class WaitingLine {
  private readonly waiters = new Set<Waiter>();
  private outage?: unknown;
  private asking = false;
  private woken = false;
  /** Undoing a split vote wakes this very line, so until the next poll a hint would only make it spin. */
  private backingOff = false;
  private poll = FIRST_POLL;
  private timer: unknown;

  constructor(
    readonly id: string,
    private readonly key: string,
    private readonly slots: string[],
    private holder: string | null,
    private readonly services: { desk: LeaseDesk; stores: Stores; clock: Clock },
    private readonly onEmpty: () => void,
  ) {}

  join(plan: LockPlan, ticket: number, deadline: number): Promise<Lease> {
    const { clock } = this.services;
    return new Promise((resolve, reject) => {
      let timer: unknown;
      const abort = () => waiter.finish({ error: plan.signal!.reason });
      const waiter: Waiter = {
        plan,
        ticket,
        finish: (outcome) => {
          this.waiters.delete(waiter);
          clock.clearTimer(timer);
          plan.signal?.removeEventListener('abort', abort);
          if (outcome instanceof Lease) return resolve(outcome);
          reject(outcome.error);
          if (!this.waiters.size) this.wake();
        },
      };
      const expire = () => {
        const left = deadline - clock.monotonic();
        if (left > 0) timer = clock.setTimer(expire, left);
        else {
          waiter.finish({
            error:
              this.outage ??
              new LockTimeoutError(
                this.key,
                this.holder ? instanceOf(this.holder) : undefined,
                `was still held by another after ${plan.wait} ms`,
              ),
          });
        }
      };
      plan.signal?.addEventListener('abort', abort);
      this.waiters.add(waiter);
      expire();
      if (this.waiters.size === 1) this.wake();
    });
  }

  wake(): void {
    if (this.backingOff && this.waiters.size) return;
    this.woken = true;
    if (!this.asking) void this.serve();
  }

  close(error: unknown): void {
    for (const waiter of this.waiters) waiter.finish({ error });
  }

  private async serve(): Promise<void> {
    const { clock, stores } = this.services;
    clock.clearTimer(this.timer);
    this.asking = true;
    this.backingOff = false;
    let expiresIn = Infinity;
    while (this.woken && !this.backingOff && this.waiters.size) {
      this.woken = false;
      expiresIn = await this.askForFirst();
    }
    this.asking = false;
    if (this.waiters.size) {
      const pause = this.poll * (this.backingOff ? Math.random() / 2 : 1 - Math.random() / 4);
      this.timer = clock.setTimer(
        () => {
          this.backingOff = false;
          this.wake();
        },
        Math.min(pause, expiresIn + 1),
      );
      this.poll = Math.min(this.poll * 2, SLOWEST_POLL);
    } else {
      this.onEmpty();
      for (const key of this.slots) {
        void stores.linkFor(key).release({ key, owner: this.id, ttl: WAITER_TTL });
      }
    }
  }

  /** Returns how soon the key is free if its holder has died. */
  private async askForFirst(): Promise<number> {
    const [first] = this.waiters;
    // Asking right behind the release saves the next waiter here a round trip. The store's queue still decides.
    const place = { id: this.id, ticket: first.ticket, onRelease: () => this.waiters.size && this.wake() };
    const answers = await Promise.all(
      this.slots.map((slot) =>
        this.services.desk
          .ask(slot, first.plan, place)
          .catch((error) => LockStoreUnavailableError.from(error)),
      ),
    );
    const leases = answers.filter((answer) => answer instanceof Lease);
    if (leases.length) {
      this.outage = undefined;
      this.woken = true;
      this.poll = FIRST_POLL;
      if (this.waiters.has(first)) first.finish(leases.shift()!);
      for (const spare of leases) void spare.release();
      return Infinity;
    }
    const refusals = answers.filter((answer) => !(answer instanceof Error)) as Refusal[];
    this.outage = refusals.length ? undefined : answers[0];
    this.holder = refusals[0]?.owner ?? this.holder;
    this.backingOff = refusals.some(({ split }) => split);
    return Math.min(...refusals.map(({ expiresIn }) => (expiresIn > 0 ? expiresIn : FIRST_POLL)));
  }
}
