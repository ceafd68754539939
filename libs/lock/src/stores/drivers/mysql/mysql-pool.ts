import { bulkhead, type BulkheadPolicy } from 'cockatiel';
import type { Connection } from 'mysql2';
import { ignore, systemClock } from '../../../util/clock.js';
import { shuttingDown } from '../../client/failure.js';
import { MysqlConnection } from './mysql-connection.js';
import { breaksConnections } from './mysql-errors.js';

/** Connections other than the one used last are closed after this long without work. */
const IDLE_TIME = 10_000;

/** A few connections to one server. When one fails, is silent or leads to another server, all are replaced. */
export class MysqlPool {
  /** Changes with a restart or a failover. */
  server?: string;
  private readonly turns: BulkheadPolicy;
  private readonly busy = new Set<MysqlConnection>();
  /** The one used last is at the end. */
  private idle: MysqlConnection[] = [];
  /** Connections whose threads on the server may still wait for a statement that was given up on. */
  private abandoned: MysqlConnection[] = [];
  private lastBreak?: { cause: unknown };
  private isClosed = false;

  constructor(private readonly options: { connect: () => Connection; max: number; timeout: number }) {
    this.turns = bulkhead(options.max, Infinity);
  }

  query<Result>(sql: string): Promise<Result> {
    const { lastBreak } = this;
    return this.turns.execute(async () => {
      if (this.isClosed) throw shuttingDown();
      // It waited behind calls that failed, so its caller has given up, or soon will.
      if (this.lastBreak !== lastBreak) throw this.lastBreak!.cause;
      this.idle = this.idle.filter(({ isClosed }) => !isClosed);
      const reused = this.idle.pop();
      const connection = reused ?? new MysqlConnection(this.options.connect(), this.options.timeout);
      this.busy.add(connection);
      try {
        if (!reused) await this.open(connection);
        const result = await connection.query<Result>(sql);
        this.putBack(connection);
        return result;
      } catch (error) {
        if (this.busy.has(connection) && breaksConnections(error)) this.replaceAll(error);
        // After any error, because a transaction may have been left open.
        this.busy.delete(connection);
        void connection.close();
        throw error;
      }
    });
  }

  async close(): Promise<void> {
    this.isClosed = true;
    await Promise.all([...this.idle, ...this.busy].map((connection) => connection.close()));
  }

  private async open(connection: MysqlConnection): Promise<void> {
    await connection.open();
    const isOtherServer = this.server !== undefined && this.server !== connection.server;
    this.server = connection.server;
    if (isOtherServer) throw new Error('the server has restarted, or another has taken its place');
    const waiting = this.abandoned.splice(0).filter(({ server }) => server === this.server);
    for (const { thread } of waiting) await connection.query(`KILL ${thread}`).catch(ignore);
  }

  private putBack(connection: MysqlConnection): void {
    if (!this.busy.delete(connection)) return;
    connection.idleSince = systemClock.monotonic();
    this.idle.push(connection);
    if (this.idle[0].idleSince < connection.idleSince - IDLE_TIME) void this.idle.shift()!.close();
  }

  private replaceAll(cause: unknown): void {
    this.lastBreak = { cause };
    this.abandoned.push(...[...this.busy].filter(({ server }) => server !== ''));
    for (const connection of [...this.idle.splice(0), ...this.busy]) connection.destroy(cause);
    this.busy.clear();
  }
}
