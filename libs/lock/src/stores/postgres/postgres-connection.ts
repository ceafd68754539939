import type { Client, ClientConfig, Pool, PoolClient } from 'pg';
import { ignore } from '../../clock.js';
import { WAKE_CHANNEL } from './statements.js';

const SERIALIZATION_FAILURE = '40001';
const DEADLOCK = '40P01';

export const codeOf = (error: unknown): unknown => (Object(error) as { code?: unknown }).code;

/** Runs statements at READ COMMITTED whatever the server's default, and listens where that is possible. */
export class PostgresConnection {
  /** The server defaults to a stricter level, so each statement gets a transaction of its own. */
  private strict = false;
  private listener?: Client;
  private onWake?: (waiterId: string) => void;

  constructor(
    private readonly pool: Pool,
    private readonly ownsPool: boolean,
  ) {}

  async query<Row>(text: string, values?: unknown[], retries = 2): Promise<Row[]> {
    try {
      const result =
        this.strict && values ? await this.inTransaction(text, values) : await this.pool.query(text, values);
      return result.rows;
    } catch (error) {
      this.strict ||= codeOf(error) === SERIALIZATION_FAILURE;
      if (retries && (codeOf(error) === SERIALIZATION_FAILURE || codeOf(error) === DEADLOCK))
        return this.query(text, values, retries - 1);
      throw error;
    }
  }

  /** Call it again to reconnect. */
  listen(onWake = this.onWake): void {
    this.onWake = onWake;
    if (!onWake || this.listener) return;
    // A connection of its own, so that it takes none from a small pool.
    const pool = this.pool as unknown as {
      Client: new (config: ClientConfig) => Client;
      options: ClientConfig;
    };
    const client = (this.listener = new pool.Client(pool.options));
    const drop = () => {
      if (this.listener === client) this.listener = undefined;
      client.end().catch(ignore);
    };
    client.on('error', drop).on('notification', ({ payload }) => onWake(payload ?? ''));
    client
      .connect()
      .then(async () => {
        const { rows } = await client.query('SELECT pg_backend_pid() AS pid');
        // A pooler makes up the process id, and would leave the LISTEN on a connection that others use.
        const direct = rows[0].pid === (client as unknown as { processID: number }).processID;
        await (direct ? client.query(`LISTEN ${WAKE_CHANNEL}`) : client.end());
      })
      .catch(drop);
  }

  async close(): Promise<void> {
    this.onWake = undefined;
    await Promise.all([this.listener?.end(), this.ownsPool && this.pool.end()]);
  }

  private async inTransaction(text: string, values: unknown[]) {
    const client: PoolClient = await this.pool.connect();
    client.on('error', ignore);
    let failed = true;
    try {
      await client.query('BEGIN ISOLATION LEVEL READ COMMITTED');
      const result = await client.query(text, values);
      await client.query('COMMIT');
      failed = false;
      return result;
    } finally {
      client.off('error', ignore).release(failed);
    }
  }
}
