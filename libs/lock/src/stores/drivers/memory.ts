import { type Clock, systemClock } from '../../util/clock.js';
import { GenericStore } from '../generic/generic.store.js';
import { DEFAULT_PREFIX, type HeartbeatRequest } from '../lock-store.js';
import type { StoreDriver, StoreRow, StoreWrite } from '../store-driver.js';

/** The contract in its plainest form. Stores that share one exclude each other. */
export class MemoryDriver implements StoreDriver {
  readonly rows = new Map<string, StoreRow>();
  private readonly listeners = new Set<(message: string) => void>();
  private readonly startedAt: number;

  constructor(private readonly clock: Clock = systemClock) {
    this.startedAt = clock.wall() - clock.monotonic();
  }

  /** It counts on the monotonic clock, so that no step of the wall clock ends a lease. */
  get now(): number {
    return this.startedAt + this.clock.monotonic();
  }

  async read(keys: string[]) {
    return { now: this.now, rows: keys.flatMap((key) => this.rows.get(key) ?? []) };
  }

  async write(writes: StoreWrite[]) {
    return writes.map((write) => {
      const matches = (this.rows.get(write.key)?.version ?? null) === write.expected;
      if (matches) this.rows.set(write.key, write);
      return matches;
    });
  }

  async *list(keyPrefix: string) {
    yield [...this.rows.values()].filter(({ key }) => key.startsWith(keyPrefix));
  }

  async deleteExpired(before: number) {
    for (const { key, expiresAt } of this.rows.values()) {
      if (expiresAt !== null && expiresAt < before) this.rows.delete(key);
    }
  }

  publish(message: string): void {
    for (const listener of this.listeners) listener(message);
  }

  subscribe(listener: (message: string) => void) {
    this.listeners.add(listener);
    return () => void this.listeners.delete(listener);
  }
}

const openInProcess = new Map<string, { driver: MemoryDriver; users: number }>();

export class MemoryStore extends GenericStore {
  constructor(
    driver: MemoryDriver,
    private readonly clock: Clock,
    onClose?: () => void,
  ) {
    // No instance can be older than the memory, so a new one need not wait for any.
    super(driver, { prefix: DEFAULT_PREFIX, clock, foundingGrace: 0, onClose });
  }

  /** Apps open at the same time share their locks; the data goes with the last of them. */
  static ofProcess(prefix: string, clock: Clock): MemoryStore {
    const shared = openInProcess.get(prefix) ?? { driver: new MemoryDriver(clock), users: 0 };
    openInProcess.set(prefix, shared);
    shared.users++;
    return new MemoryStore(shared.driver, clock, () => {
      shared.users--;
      if (shared.users === 0) openInProcess.delete(prefix);
    });
  }

  /** Ticks follow the wall clock. */
  override async heartbeat(request?: HeartbeatRequest) {
    return { ...(await super.heartbeat(request)), now: this.clock.wall() };
  }
}
