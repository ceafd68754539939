import type { MongoClient, MongoClientOptions } from 'mongodb';
import { mongoClientOf } from '../../../config/own-clients.js';
import type { Settings } from '../../../config/settings.js';
import { LockConfigError } from '../../../errors.js';
import { messageOf } from '../../../util/text.js';
import { GenericStore } from '../../generic/generic.store.js';
import { MongoLink } from './mongo-link.js';
import { MongoDriver } from './mongo.driver.js';

/** What says where a client connects and how, as opposed to how it reads and writes. */
const COPIED =
  /^(replicaSet|directConnection|serverApi|appName|family|lookup|proxy\w+|tls|tls\w+File|tlsCertificateKeyFilePassword|ca|cert|key|crl|pfx|passphrase|rejectUnauthorized|checkServerIdentity|servername|secureContext)$/;

/** The link keeps the time. With the connection that watches it, a server has nine from one instance. */
const clientSettings = (timeout: number): MongoClientOptions => ({
  // Enough that a renewal seldom waits for one, which costs a whole turn of a blocked event loop.
  maxPoolSize: 8,
  // Opening a connection and watching the server use plain timers, which a blocked event loop would set off. So the
  // connections are opened early, and the server is checked as seldom as any maxStalenessSeconds allows.
  minPoolSize: 8,
  serverMonitoringMode: 'poll',
  heartbeatFrequencyMS: 80_000,
  connectTimeoutMS: timeout,
  minHeartbeatFrequencyMS: 100,
  // A little sooner than the link, because this error names the cause.
  serverSelectionTimeoutMS: Math.ceil(timeout * 0.9),
  socketTimeoutMS: 0,
  maxIdleTimeMS: 0,
  waitQueueTimeoutMS: 0,
  retryReads: false,
});

type Source = { newClient: () => MongoClient; database?: string };

export async function openMongo(settings: Settings): Promise<GenericStore> {
  const { target, mongo, schema, prefix, storeTimeout } = settings;
  const options = clientSettings(storeTimeout);
  const { newClient, database } =
    target?.kind === 'mongodb' ? await fromUrl(target.url, options) : fromClient(mongo, options);
  try {
    // It reads its settings at once, and connects only when it is used.
    newClient();
  } catch (error) {
    // The message can quote the whole URL.
    throw new LockConfigError(
      `The MongoDB settings cannot be used: ${messageOf(error).replace(/:? ?"?mongodb\S*:\/\/.*/is, '')}`,
    );
  }
  const link = new MongoLink({ newClient, database: schema ?? database, timeout: storeTimeout });
  return new GenericStore(new MongoDriver(link, settings), { prefix, onClose: () => link.close() });
}

async function fromUrl(url: string, options: MongoClientOptions): Promise<Source> {
  const mongodb = await import('mongodb').catch(() => {
    throw new LockConfigError('A MongoDB store needs the mongodb package: npm install mongodb');
  });
  return { newClient: () => new mongodb.MongoClient(url, options) };
}

/** The app's client is copied, not used: if the app exhausted its pool, renewals would wait too. */
function fromClient(given: unknown, options: MongoClientOptions): Source {
  const { client, database } = mongoClientOf(given) as { client: MongoClient; database?: string };
  const newClient = () => {
    const { hosts, srvHost, srvServiceName, loadBalanced, credentials } = client.options;
    const url = srvHost
      ? `mongodb+srv://${srvHost}/?srvServiceName=${srvServiceName}`
      : `mongodb://${hosts.map(addressOf).join()}/?loadBalanced=${loadBalanced}`;
    const copied = Object.entries(client.options).filter(
      ([name, value]) => COPIED.test(name) && value !== undefined,
    );
    const login = credentials && {
      auth: { username: credentials.username, password: credentials.password },
      authSource: credentials.source,
      authMechanism: credentials.mechanism,
      authMechanismProperties: credentials.mechanismProperties,
    };
    const Client = client.constructor as typeof MongoClient;
    return new Client(url, { ...Object.fromEntries(copied), ...login, ...options });
  };
  return { newClient, database: database ?? client.options.dbName };
}

const addressOf = (host: MongoClient['options']['hosts'][number]) =>
  host.socketPath ? encodeURIComponent(host.socketPath) : host.toString();
