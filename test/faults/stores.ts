import {
  PostgresServer,
  startCluster,
  startRedisNodes,
  startSentinel,
} from '../../libs/dev-servers/src/index.js';
import { sleep, until } from '../support/until.js';

const pick = (random, items) => items[Math.floor(random * items.length)];

const freezeNode =
  (group) =>
  async ({ choice, duration }) => {
    const node = pick(choice, group.nodes);
    await node.signal('SIGSTOP');
    await sleep(duration);
    await node.signal('SIGCONT');
  };

const restartEmpty =
  (group) =>
  async ({ choice, duration }) => {
    const node = pick(choice, group.nodes);
    await node.kill();
    await sleep(duration / 3);
    await node.restart();
  };

const flush =
  (group) =>
  async ({ choice }) =>
    pick(choice, await group.primaries()).call('FLUSHALL');
const flushScripts = (group) => () => Promise.all(group.nodes.map((node) => node.call('SCRIPT', 'FLUSH')));

export async function failOver(group, choice = 0) {
  await group.healthy();
  const primaries = await group.primaries();
  const victim = pick(choice, primaries);
  await victim.kill();
  await until(async () => (await group.primaries()).length === primaries.length);
  await victim.restart();
}

const replicated = (group) => ({
  ...group,
  faults: { 'flush scripts': flushScripts(group) },
  forgetful: {
    flush: flush(group),
    failover: async ({ choice }) => {
      await failOver(group, choice);
      await group.healthy();
    },
  },
});

/** Each store with the faults of its servers. `forgetful` ones lose data. */
export const STORES = {
  async redis() {
    const group = await startRedisNodes(1);
    return {
      ...group,
      faults: { 'freeze server': freezeNode(group), 'flush scripts': flushScripts(group) },
      forgetful: { flush: flush(group), 'restart empty': restartEmpty(group) },
    };
  },
  async quorum() {
    const group = await startRedisNodes(3);
    return {
      ...group,
      faults: { 'freeze server': freezeNode(group) },
      forgetful: { flush: flush(group), 'restart empty': restartEmpty(group) },
    };
  },
  sentinel: async () => replicated(await startSentinel()),
  cluster: async () => replicated(await startCluster()),
  async postgres() {
    const server = await PostgresServer.start();
    return {
      url: server.url,
      nodes: [server],
      stop: () => server.stop(),
      faults: {},
      forgetful: { 'crash server': () => server.restart() },
    };
  },
};
