import type { Db, MongoClient } from 'mongodb';
import { ignore, systemClock } from '../../../util/clock.js';
import { messageOf } from '../../../util/text.js';
import { answerWithin } from '../../../util/time-out.js';
import { codeOf, refused, shuttingDown } from '../../client/failure.js';

const GOODBYE_TIME = 100;
const REFUSALS = new Set<unknown>([
  13, // no permission
  18, // wrong password
  73, // not a name for a database
  13_297, // a database of that name in another case exists
  8000, // no permission or wrong password, on Atlas
]);

const nameOf = (error: unknown) => (Object(error) as Error).name;

/** A client that is replaced when a call gets no answer, because its other connections may be silent too. */
export class MongoLink {
  private current?: { client: MongoClient; connected: Promise<Db> };
  private isClosed = false;

  constructor(
    private readonly options: { newClient: () => MongoClient; database?: string; timeout: number },
  ) {}

  async use<T>(work: (db: Db) => Promise<T>): Promise<T> {
    if (this.isClosed) throw shuttingDown();
    const current = (this.current ??= this.dial());
    try {
      return await answerWithin(systemClock, this.options.timeout, async (onProgress) => {
        const db = await current.connected;
        onProgress();
        return work(db);
      });
    } catch (error) {
      const isRefusal = REFUSALS.has(codeOf(error)) || isWrongSetting(error);
      const isAnswer = nameOf(error) === 'MongoServerError' && !isRefusal;
      if (!isAnswer && this.current === current) void this.hangUp();
      throw isRefusal ? refused(messageOf(error)) : error;
    }
  }

  close(): Promise<void> {
    this.isClosed = true;
    return this.hangUp();
  }

  private dial() {
    const client = this.options.newClient();
    const connected = client.connect().then(() => client.db(this.options.database));
    const current = { client, connected };
    connected.catch(() => {
      if (this.current === current) this.current = undefined;
    });
    return current;
  }

  /** Resolves soon even if the other side is silent. */
  private async hangUp(): Promise<void> {
    if (!this.current) return;
    const { client, connected } = this.current;
    this.current = undefined;
    // `close` waits for the server's answer, and the package has no public way to stop that.
    const destroy = () => (Reflect.get(client, 'topology') as { close(): void } | undefined)?.close();
    // Closing does not stop a connect that is still looking up its hosts.
    connected.then(() => client.close(), ignore).catch(ignore);
    await answerWithin(systemClock, GOODBYE_TIME, () => client.close()).catch(ignore);
    destroy();
  }
}

const isWrongSetting = (error: unknown) =>
  /^Mongo(Parse|MissingCredentials|MissingDependency|Compatibility)Error$/.test(nameOf(error)) ||
  /self.signed certificate|unable to verify the first certificate|does not match certificate/i.test(
    messageOf(error),
  );
