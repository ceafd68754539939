import pg from 'pg';
import {
  PostgresServer,
  ServerClock,
  sql,
  startCluster,
  startRedisNodes,
  startSentinel,
} from '../../libs/dev-servers/src/index.js';
import { mongodb, mysql } from './driver-stores.js';
import { STALL } from './nemesis.js';
import { backUpPostgres, backUpRedis, crashBackend } from '../support/backups.js';
import { sleep, until } from '../support/until.js';

const pick = (random, items) => items[Math.floor(random * items.length)];
const onPrimaries = async (group, ...command) =>
  Promise.all((await group.primaries()).map((node) => node.call(...command)));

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

const flushScripts = (group) => () => Promise.all(group.nodes.map((node) => node.call('SCRIPT', 'FLUSH')));

export async function failOver(group, choice = 0) {
  await group.healthy();
  const primaries = await group.primaries();
  const victim = pick(choice, primaries);
  await victim.kill();
  await until(async () => (await group.primaries()).length === primaries.length);
  await victim.restart();
}

/** Forward by more than a store time-out, or back by little enough for the jobs to catch up. */
const stepClock =
  (clock) =>
  async ({ choice }) =>
    clock.step(choice < 0.6 ? 3000 + choice * 10_000 : -3000 * choice);

const redisLosses = (group) => ({
  flush: async ({ choice }) => pick(choice, await group.primaries()).call('FLUSHALL'),
  async evict({ choice }) {
    for (const node of await group.primaries()) {
      for (const key of await node.call('KEYS', choice < 0.7 ? '*:records' : '*:leases')) {
        await node.call('DEL', key);
      }
    }
  },
  async restore({ beforeLoss }) {
    const restores = await Promise.all((await group.primaries()).map(backUpRedis));
    await beforeLoss();
    await Promise.all(restores.map((restore) => restore()));
  },
});

const redisStalls = (group) => ({
  async 'out of memory'() {
    await onPrimaries(group, 'CONFIG', 'SET', 'maxmemory', 1);
    await sleep(STALL);
    await onPrimaries(group, 'CONFIG', 'SET', 'maxmemory', 0);
  },
});

async function independentNodes(count, faults) {
  const clock = new ServerClock();
  const group = await startRedisNodes(count, { env: clock.env });
  return {
    ...group,
    clock,
    faults: { 'freeze server': freezeNode(group), ...faults(group) },
    losses: {
      ...redisLosses(group),
      'restart empty': restartEmpty(group),
      'step store clock': stepClock(clock),
    },
    stalls: {
      ...redisStalls(group),
      'hang writes': () => onPrimaries(group, 'CLIENT', 'PAUSE', STALL, 'WRITE').then(() => sleep(STALL)),
    },
    stop: () => group.stop().then(() => clock.close()),
  };
}

const replicated = (group) => ({
  ...group,
  faults: { 'flush scripts': flushScripts(group) },
  losses: {
    ...redisLosses(group),
    async failover({ choice }) {
      await failOver(group, choice);
      await group.healthy();
    },
  },
  stalls: {
    async 'silent replicas'() {
      await group.healthy();
      const primaries = await group.primaries();
      const replicas = group.nodes.filter((node) => !primaries.includes(node));
      for (const replica of replicas) await replica.signal('SIGSTOP');
      await sleep(STALL);
      for (const replica of replicas) await replica.signal('SIGCONT');
      await group.healthy();
    },
  },
});

async function postgres() {
  const clock = new ServerClock();
  const server = await PostgresServer.start({ env: clock.env, settings: ['synchronous_commit=off'] });
  const { url } = server;
  const setStandby = (name) =>
    sql(url, `ALTER SYSTEM SET synchronous_standby_names = '${name}'`).then(() =>
      sql(url, 'SELECT pg_reload_conf()'),
    );
  return {
    url,
    clock,
    nodes: [server],
    stop: () => server.stop().then(() => clock.close()),
    /** On the server, which also has those that their client has given up on. */
    async connections() {
      const others =
        "SELECT FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
      return (await sql(url, others).catch(() => [])).length;
    },
    faults: {},
    losses: {
      'crash server': () => server.restart(),
      'crash backend': () => crashBackend(url),
      'step store clock': stepClock(clock),
      async restore({ beforeLoss }) {
        const restore = await backUpPostgres(url);
        await beforeLoss();
        await restore();
      },
    },
    stalls: {
      async 'hang writes'() {
        const client = new pg.Client(url);
        await client.connect();
        await client.query('BEGIN; LOCK TABLE locks IN EXCLUSIVE MODE');
        await sleep(STALL);
        await client.end();
      },
      async 'silent replicas'() {
        await sql(url, "ALTER SYSTEM SET synchronous_commit = 'on'").then(() => setStandby('away'));
        await sleep(STALL);
        await sql(url, 'ALTER SYSTEM RESET synchronous_commit').then(() => setStandby(''));
      },
    },
  };
}

/**
 * Each store with what can happen to its servers. `faults` are short and mix with any others. `losses` make data go
 * backwards. `stalls` keep the store answering, but may keep it from granting.
 */
export const STORES = {
  redis: () => independentNodes(1, (group) => ({ 'flush scripts': flushScripts(group) })),
  quorum: () => independentNodes(3, () => ({})),
  sentinel: async () => replicated(await startSentinel()),
  cluster: async () => replicated(await startCluster()),
  postgres,
  mysql,
  mongodb,
};

/** Those that version 0.1.0 can use too. */
export const RELEASED_STORES = ['redis', 'quorum', 'sentinel', 'cluster', 'postgres'];
