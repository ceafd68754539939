import type { Settings } from '../../config/settings.js';
import { ignore, systemClock } from '../../util/clock.js';
import { ClockWatch } from '../client/clock-watch.js';
import { codeOf, newerFormat, recovering } from '../client/failure.js';
import { FORMAT_VERSION, type Heartbeat, type HeartbeatRequest, MAX_GRACE } from '../lock-store.js';
import { createTables, refuseDuringRestore, refuseForeignTable } from './check-tables.js';
import type { PostgresConnection } from './postgres-connection.js';
import type { shardStatements } from './statements/shard.js';

const UNDEFINED_TABLE = '42P01';
const WRITE_CHECK_INTERVAL = 5000;
/** How long tables that have vanished are left for a restore to bring back. */
const RESTORE_PATIENCE = 5000;
const SWEEP_PAGE = 2000;

interface State {
  format: number;
  epoch: string;
  grace: number;
  micros: number;
  isSameServer: boolean;
  /** Null if there is no seal. */
  isSealIntact: boolean | null;
  isReadOnly: boolean;
  token: number;
  feedVersion: string;
  /** On the monotonic clock. */
  sentAt: number;
}

/** The heartbeat on PostgreSQL: it looks for lost data, and begins a new epoch when it finds any. */
export class PostgresEpoch {
  /** No later token may be as low. */
  highestToken = 0;
  private epoch?: string;
  private tokensFell = false;
  private readonly clock: ClockWatch;
  private writesCheckedAt = -Infinity;
  private tablesMissingSince?: number;
  private isSweeping = false;

  constructor(
    private readonly connection: PostgresConnection,
    private readonly sql: ReturnType<typeof shardStatements>,
    private readonly settings: Settings,
  ) {
    this.clock = new ClockWatch(systemClock);
  }

  /** The first two values of a statement that starts with `currentShard`. A `rowWait` of 0 has no limit. */
  guard(rowWait = 0): unknown[] {
    return [
      this.settings.prefix,
      `{${this.epoch ?? 0},${Math.min(this.clock.deadline(this.settings.storeTimeout), 1e14)},${rowWait}}`,
    ];
  }

  /** `floor` is what `highestToken` was when they were asked for. */
  noteTokens(tokens: number[], floor: number): void {
    this.highestToken = Math.max(this.highestToken, ...tokens);
    if (tokens.every((token) => token > floor)) return;
    this.tokensFell = true;
    throw recovering();
  }

  async heartbeat(request: HeartbeatRequest): Promise<Heartbeat> {
    const { prefix } = this.settings;
    if (this.epoch === undefined) await refuseForeignTable(this.connection, this.settings);
    const floor = this.highestToken;
    let state = await this.readOrCreate();
    if (state?.isSealIntact === null && this.epoch === undefined) {
      state = await this.change(this.sql.adopt, [prefix]);
    }

    const isReset = !state || this.hasLostData(state, request, floor);
    if (isReset || state!.token < floor) await this.raiseTokens(this.highestToken);
    if (isReset || !state) {
      state = await this.change(this.sql.beginEpoch, [
        prefix,
        state?.epoch,
        request.grace,
        this.epoch !== undefined,
      ]);
    } else if (this.epoch !== undefined && this.epoch !== state.epoch) {
      state = await this.change(this.sql.fullGrace, [prefix, request.grace]);
    } else if (request.isRestoring && state.grace > 0) {
      state = await this.change(this.sql.prolongGrace, [prefix]);
    }

    const { epoch, grace, micros, token, feedVersion, sentAt } = state;
    const isNewEpoch = epoch !== this.epoch;
    this.clock.note(micros / 1000, sentAt);
    this.epoch = epoch;
    if (isReset || isNewEpoch) this.tokensFell = false;
    this.highestToken = Math.max(this.highestToken, token - 1);
    // Not with a new epoch: the caller must learn of that even if writes hang.
    if (grace <= 0 && !isNewEpoch) await this.checkWritesIfDue();
    return { now: micros / 1000, epoch, grace, feedVersion, notifies: this.connection.pool.isListening };
  }

  async raiseTokens(floor: number): Promise<void> {
    await this.connection.query(this.sql.raiseTokens(Math.floor(floor)));
  }

  private hasLostData(state: State, { forceNewEpoch }: HeartbeatRequest, floor: number): boolean {
    // A restart or a failover may have lost the last commits. A grace period that is too long shows a step of the clock.
    if (!state.isSameServer || !state.isSealIntact || state.grace > MAX_GRACE) return true;
    if (state.epoch !== this.epoch) return false;
    const hasClockStepped = this.clock.hasStepped(state.micros / 1000, state.sentAt);
    return forceNewEpoch === true || this.tokensFell || state.token < floor || hasClockStepped;
  }

  private async checkWritesIfDue(): Promise<void> {
    const now = systemClock.monotonic();
    if (now < this.writesCheckedAt + WRITE_CHECK_INTERVAL) return;
    const [{ hasDeadRows }] = await this.connection.query<{ hasDeadRows: boolean }>(
      this.sql.checkWrites,
      () => this.guard(),
    );
    this.writesCheckedAt = now;
    // Not awaited: a sweep that is slow or fails is no outage.
    if (hasDeadRows && !this.isSweeping) void this.sweep();
  }

  private async sweep(): Promise<void> {
    this.isSweeping = true;
    for (let isPageFull = true; isPageFull;) {
      const page = this.connection.query<{ swept: number }>(this.sql.sweep, () => [
        ...this.guard(),
        SWEEP_PAGE,
      ]);
      isPageFull = (await page.catch(ignore))?.[0].swept === SWEEP_PAGE;
    }
    this.isSweeping = false;
  }

  private async readOrCreate(): Promise<State | undefined> {
    const state = await this.read().catch((error: unknown) => {
      if (codeOf(error) !== UNDEFINED_TABLE) throw error;
      return this.createMissingTables();
    });
    this.tablesMissingSince = undefined;
    if (!state) await refuseDuringRestore(this.connection);
    return state;
  }

  private async createMissingTables(): Promise<State | undefined> {
    const now = systemClock.monotonic();
    this.tablesMissingSince ??= now;
    await refuseDuringRestore(this.connection);
    if (this.epoch !== undefined && now < this.tablesMissingSince + RESTORE_PATIENCE) {
      throw new Error('its tables have vanished, and are made again unless a restore brings them back');
    }
    await createTables(this.connection, this.settings);
    return this.read();
  }

  private async change(statement: string, values: unknown[]): Promise<State> {
    await this.connection.query(statement, values, { isUrgent: true });
    const state = await this.read();
    if (!state) throw recovering();
    return state;
  }

  private async read(): Promise<State | undefined> {
    const sentAt = systemClock.monotonic();
    const [state] = await this.connection.query<State>(this.sql.heartbeat, [this.settings.prefix]);
    if (state && state.format !== FORMAT_VERSION) throw newerFormat(state.format);
    if (state?.isReadOnly) {
      this.connection.pool.condemnAll();
      throw new Error('the database is read-only');
    }
    return state && { ...state, sentAt };
  }
}
