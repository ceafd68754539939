import { LockConfigError } from '../../errors.js';
import { type Clock, systemClock } from '../../util/clock.js';
import {
  type AcquireRequest,
  CHANGE_FEED_KEY,
  DEFAULT_PREFIX,
  FOUNDING_GRACE,
  type HeartbeatRequest,
  type LeaseRequest,
  type LockStore,
  type LogRequest,
  MIN_GRACE,
  type RecordRenewal,
  type RenewRequest,
  type SwapRequest,
} from '../lock-store.js';
import type { StoreDriver } from '../store-driver.js';
import { Epoch } from './epoch.js';
import { Leases } from './leases.js';
import { Queues } from './queues.js';
import { Records } from './records.js';
import { Updater } from './updater.js';

const OPERATIONS = ['read', 'write', 'list', 'deleteExpired'] as const;

/** A store on any database, for the option `store`. Apps with different prefixes can share it. */
export function createStore(driver: StoreDriver): LockStore {
  const missing = OPERATIONS.filter((name) => typeof driver?.[name] !== 'function');
  if (missing.length > 0) {
    throw new LockConfigError(`The driver given to createStore lacks ${missing.join(', ')}`);
  }
  const forPrefix = (prefix: string) => new GenericStore(driver, { prefix });
  return Object.assign(forPrefix(DEFAULT_PREFIX), { forPrefix });
}

export interface GenericStoreOptions {
  prefix: string;
  clock?: Clock;
  foundingGrace?: number;
  /** Closes the driver, if it is this store's alone. */
  onClose?: () => Promise<void> | void;
}

/** One client of one prefix in a driver's database. */
export class GenericStore implements LockStore {
  protected readonly epoch: Epoch;
  private readonly queues: Queues;
  private readonly leaseRows: Leases;
  private readonly records: Records;
  private readonly onClose: GenericStoreOptions['onClose'];

  constructor(
    private readonly driver: StoreDriver,
    { prefix, clock = systemClock, foundingGrace = FOUNDING_GRACE, onClose }: GenericStoreOptions,
  ) {
    const epoch = new Epoch(driver, { prefix, clock, foundingGrace });
    const updater = new Updater(driver, epoch);
    this.epoch = epoch;
    this.queues = new Queues(prefix, driver, updater);
    this.leaseRows = new Leases({ prefix, clock }, { driver, epoch, updater, queues: this.queues });
    this.records = new Records(prefix, driver, epoch, updater);
    this.onClose = onClose;
  }

  heartbeat(request: HeartbeatRequest = { grace: MIN_GRACE }) {
    return this.epoch.heartbeat(request, this.records.keyOf(CHANGE_FEED_KEY));
  }

  acquire(requests: AcquireRequest[]) {
    return this.leaseRows.acquire(requests);
  }

  renew(requests: RenewRequest[]) {
    return this.leaseRows.renew(requests);
  }

  release(requests: Omit<LeaseRequest, 'ttl'>[]) {
    return this.leaseRows.release(requests);
  }

  leases(keys?: string[], onPage?: () => void) {
    return this.leaseRows.list(keys, onPage);
  }

  raiseTokens(floor: number) {
    return this.epoch.raiseTokens(floor);
  }

  onWake(listener: (waiterId: string) => void): void {
    this.queues.onWake(listener);
  }

  read(keys: string[]) {
    return this.records.read(keys);
  }

  swap(requests: SwapRequest[], restoring: boolean) {
    return this.records.swap(requests, restoring);
  }

  renewRecords(requests: RecordRenewal[]) {
    return this.records.renew(requests);
  }

  logs(requests: LogRequest[]) {
    return this.records.logs(requests);
  }

  recordKeys(onPage?: () => void) {
    return this.records.keys(onPage);
  }

  async diagnose() {
    return (await this.driver.diagnose?.()) ?? [];
  }

  async close() {
    this.queues.close();
    await this.onClose?.();
  }
}
