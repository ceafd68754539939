import { once } from 'node:events';
import { connect } from 'node:net';
import { RedisServer } from '../../libs/dev-servers/src/index.js';
import { OURS, rivals, variants } from './contenders.js';
import { interleave } from './measure.js';
import { startContender, stopAll } from './workers.js';

const CONNECTIONS = 64;
const REQUESTS_EACH = 150;

/** On bare sockets, so that the load takes little of the two cores. Each answer fits one packet. */
async function load(port, route) {
  const client = async (_, id) => {
    const socket = connect({ port, host: '127.0.0.1', noDelay: true });
    for (let round = 0; round < REQUESTS_EACH; round++) {
      socket.write(`POST /${route}/${id}-${round} HTTP/1.1\r\nHost: bench\r\n\r\n`);
      const [answer] = await once(socket, 'data');
      if (!answer.includes('201 Created')) throw new Error(String(answer));
    }
    socket.destroy();
  };
  await Promise.all(Array.from({ length: CONNECTIONS }, client));
}

export const httpRows = {
  async http(report, { rounds }) {
    const redis = await RedisServer.start();
    const apps = {};
    for (const name of [OURS, ...rivals(variants(['redis-semaphore', 'verrou', 'redlock-universal']))]) {
      const [worker] = await startContender(name, redis.url);
      apps[name] = { worker, port: await worker.ask('serve') };
    }
    /** Microseconds of the app and of Redis for each request. */
    async function cpuOf({ worker, port }, route) {
      const used = async () => (await worker.ask('cpu')) + (await redis.cpuTime());
      const before = await used();
      await load(port, route);
      return ((await used()) - before) / (CONNECTIONS * REQUESTS_EACH);
    }
    const added = async (name) => (await cpuOf(apps[name], 'locked')) - (await cpuOf(apps[name], 'plain'));
    await interleave(Object.keys(apps), 2, added);
    report(
      { title: 'CPU that @WithLock adds to an HTTP request', unit: 'µs', goal: 2, lower: true },
      await interleave(Object.keys(apps), rounds, added),
    );
    await stopAll(Object.values(apps).map(({ worker }) => worker));
    await redis.stop();
  },
};
