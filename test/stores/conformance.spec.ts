import { Cluster, Redis } from 'ioredis';
import {
  createCertificate,
  RedisServer,
  startCluster,
  startRedisNodes,
  startSentinel,
} from '../../libs/dev-servers/src/index.js';
import { conform } from '../support/conform.js';

const secured = (start) => async () => {
  const certificate = await createCertificate();
  const servers = await start({ certificate, password: 'p@ss,w/rd' });
  return { url: servers.url, stop: () => servers.stop().then(() => certificate.remove()) };
};

const loseData = ({ nodes }, prefix) =>
  Promise.all(nodes.map(async (node) => node.call('DEL', await node.call('KEYS', `${prefix}:*`))));

conform('memory', () => ({ url: 'memory:' }), { childModule: false });
conform('Redis', () => startRedisNodes(1), { loseData });
conform('a quorum of three', () => startRedisNodes(3), { loseData });
conform('a quorum of five with one node dead and one frozen', async () => {
  const group = await startRedisNodes(5);
  await group.nodes[0].kill();
  await group.nodes[3].signal('SIGSTOP');
  return group;
});
conform('Sentinel with TLS and a password', secured(startSentinel));
conform('Cluster with TLS and a password', secured(startCluster));
conform(
  'Redis that denies INFO, WAIT and channels',
  async () => {
    const server = await RedisServer.start({
      config: ['user app on >secret ~* resetchannels +@all -@dangerous -wait -@pubsub'],
    });
    return { url: server.url.replace('//', '//app:secret@'), stop: () => server.stop() };
  },
  { wakeUps: false },
);

conform(
  "the app's own client with a keyPrefix",
  async () => {
    const server = await RedisServer.start();
    return {
      options: { redis: new Redis(server.url, { keyPrefix: 'app:', lazyConnect: true }) },
      stop: () => server.stop(),
    };
  },
  { childModule: false },
);

conform(
  "the app's own Cluster client with a keyPrefix",
  async () => {
    const group = await startCluster();
    const redis = new Cluster([{ host: '127.0.0.1', port: group.nodes[0].port }], {
      keyPrefix: 'app:',
      lazyConnect: true,
    });
    return { options: { redis }, stop: () => group.stop() };
  },
  { childModule: false },
);
