import type { Connection } from 'mysql2';
import { ignore, systemClock } from '../../../util/clock.js';
import { shuttingDown } from '../../client/failure.js';
import { MysqlConnection } from './mysql-connection.js';
import { breaksConnections } from './mysql-errors.js';

/** Connections other than the one used last are closed after this long without work. */
const IDLE_TIME = 10_000;

interface Waiter {
  resolve(connection: MysqlConnection): void;
  reject(error: unknown): void;
}

/** A few connections to one server. When one fails, is silent or leads to another server, all are replaced. */
export class MysqlPool {
  /** Changes with a restart or a failover. */
  server?: string;
  /** The one used last is at the end. */
  private idle: MysqlConnection[] = [];
  private readonly busy = new Set<MysqlConnection>();
  private readonly opening = new Set<MysqlConnection>();
  private readonly waiters: Waiter[] = [];
  /** Connections whose threads on the server may still wait for a statement that was given up on. */
  private readonly abandoned: MysqlConnection[] = [];
  private isClosed = false;

  constructor(private readonly options: { connect: () => Connection; max: number; timeout: number }) {}

  async query<Result>(sql: string): Promise<Result> {
    if (this.isClosed) throw shuttingDown();
    // It takes whichever connection is ready first, which is seldom the one that is opened for it.
    const connection = await new Promise<MysqlConnection>((resolve, reject) => {
      this.waiters.push({ resolve, reject });
      this.serveWaiters();
    });
    try {
      const result = await connection.query<Result>(sql);
      if (this.busy.delete(connection)) this.putBack(connection);
      return result;
    } catch (error) {
      if (this.busy.has(connection) && breaksConnections(error)) this.replaceAll(error);
      // After any error, because a transaction may have been left open.
      this.busy.delete(connection);
      void connection.close();
      throw error;
    } finally {
      this.serveWaiters();
    }
  }

  async close(): Promise<void> {
    this.isClosed = true;
    await Promise.all(this.idle.splice(0).map((connection) => connection.close()));
    this.replaceAll(shuttingDown());
  }

  private serveWaiters(): void {
    this.idle = this.idle.filter(({ isClosed }) => !isClosed);
    while (this.waiters.length > 0 && this.idle.length > 0) {
      const connection = this.idle.pop()!;
      this.busy.add(connection);
      this.waiters.shift()!.resolve(connection);
    }
    const hasRoom = this.busy.size + this.opening.size < this.options.max;
    if (this.waiters.length > this.opening.size && hasRoom && !this.isClosed) void this.open();
  }

  private async open(): Promise<void> {
    let connection: MysqlConnection | undefined;
    try {
      connection = new MysqlConnection(this.options.connect(), this.options.timeout);
      this.opening.add(connection);
      await connection.open();
      await this.adopt(connection);
      if (this.opening.delete(connection)) this.putBack(connection);
      this.serveWaiters();
    } catch (error) {
      if (connection && !this.opening.delete(connection)) return;
      void connection?.close();
      // A server that has no room for one more connection still serves the others.
      const othersServe = this.busy.size + this.opening.size + this.idle.length > 0;
      if (breaksConnections(error) || !othersServe) this.replaceAll(error);
    }
  }

  private async adopt(connection: MysqlConnection): Promise<void> {
    const isOtherServer = this.server !== undefined && this.server !== connection.server;
    this.server = connection.server;
    // The calls that wait were decided on what the other server said.
    if (isOtherServer) throw new Error('the server has restarted, or another has taken its place');
    const stuck = this.abandoned.splice(0).filter(({ server }) => server === this.server);
    for (const { thread } of stuck) await connection.query(`KILL ${thread}`).catch(ignore);
  }

  private putBack(connection: MysqlConnection): void {
    connection.idleSince = systemClock.monotonic();
    this.idle.push(connection);
    if (this.idle[0].idleSince < connection.idleSince - IDLE_TIME) void this.idle.shift()!.close();
  }

  private replaceAll(cause: unknown): void {
    this.abandoned.push(...this.busy);
    for (const connection of [...this.idle.splice(0), ...this.busy, ...this.opening]) {
      connection.destroy(cause);
    }
    this.busy.clear();
    this.opening.clear();
    for (const waiter of this.waiters.splice(0)) waiter.reject(cause);
  }
}
