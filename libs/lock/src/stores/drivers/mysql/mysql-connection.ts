import type { Socket } from 'node:net';
import type { Connection } from 'mysql2';
import { ignore, systemClock } from '../../../util/clock.js';
import { answerWithin } from '../../../util/time-out.js';

const GOODBYE_TIME = 100;

/** No default of the server changes a result. It gives up waiting for a lock by itself, because we may be gone. */
const setUp = (lockWaitSeconds: number) => `
  SET SESSION sql_mode = 'STRICT_ALL_TABLES', autocommit = 1, completion_type = 0, sql_safe_updates = 0,
      sql_select_limit = 18446744073709551615,
      lock_wait_timeout = ${lockWaitSeconds}, innodb_lock_wait_timeout = ${lockWaitSeconds};
  SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ WRITE`;

/** The time less the uptime is the server's start, if no second has turned over in between. */
const IDENTIFY = `
  SELECT CONCAT_WS(' ', @@hostname, @@port) AS name, @@read_only NOT IN ('0', 'OFF') AS isReadOnly, UNIX_TIMESTAMP() AS time;
  SHOW GLOBAL STATUS LIKE 'Uptime';
  SELECT UNIX_TIMESTAMP() AS time`;

type Identity = [
  [{ name: unknown; isReadOnly: number; time: number }],
  [{ Value: string }],
  [{ time: number }],
];
type Done<T> = (error: unknown, result?: T) => void;

/** One connection, with one call at a time. */
export class MysqlConnection {
  /** Changes with a restart or a failover. */
  server = '';
  idleSince = 0;
  isClosed = false;
  private failCall?: (error: unknown) => void;

  constructor(
    private readonly client: Connection,
    private readonly timeout: number,
  ) {
    client.on('error', (error) => this.destroy(error));
  }

  /** The server's thread for it, once it has one. */
  get thread(): number | null {
    return this.client.threadId;
  }

  async open(): Promise<void> {
    await this.call((done) => this.client.connect(done));
    const statements = `${setUp(Math.ceil(this.timeout / 2000))}; ${IDENTIFY}`;
    while (!this.server) {
      const results = (await this.query<unknown[]>(statements)).slice(-3) as Identity;
      const [[{ name, isReadOnly, time }], [{ Value: uptime }], [after]] = results;
      if (isReadOnly) throw new Error('the database is read-only');
      if (after.time === time) this.server = `${String(name)} ${time - Number(uptime)}`;
    }
  }

  /** Gives rows, or `{ affectedRows }`. For several statements it gives a list of these. */
  query<Result>(sql: string): Promise<Result> {
    return this.call((done) => this.client.query(sql, (error, result) => done(error, result as Result)));
  }

  /** Resolves soon even if the other side is silent. */
  async close(): Promise<void> {
    if (!this.isClosed) {
      await answerWithin(systemClock, GOODBYE_TIME, () => new Promise((done) => this.client.end(done))).catch(
        ignore,
      );
    }
    this.destroy(new Error('the connection was closed'));
  }

  destroy(cause: unknown): void {
    this.isClosed = true;
    this.failCall?.(cause);
    this.client.destroy();
    // That only half closes the socket, which a silent server would keep open.
    (Reflect.get(this.client, 'stream') as Socket | undefined)?.destroy();
  }

  private call<T>(begin: (done: Done<T>) => void): Promise<T> {
    const work = () =>
      new Promise<T>((resolve, reject) => {
        this.failCall = reject;
        begin((error, result) => (error ? reject(error) : resolve(result!)));
      });
    return answerWithin(systemClock, this.timeout, work);
  }
}
