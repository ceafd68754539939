import { NestFactory } from '@nestjs/core';
import { ExclusiveJobsService, LockModule } from 'nestjs-exclusive-cron';
import { Fleet, monotonic } from '../support/fleet.js';
import { Link } from '../support/proxy.js';
import { sleep, until } from '../support/until.js';
import { findBrokenResumes, findFalseUp, findUnaccounted, findViolations } from './checker.js';
import { INSTANCE_FAULTS, LONG_FAULTS, rounds } from './nemesis.js';
import { STORES } from './stores.js';

const NAMES = ['a', 'b', 'c'];
const TTL = 600;
const JOBS = [
  { key: 'quick', every: 200, duration: 2 },
  { key: 'slow', every: 250, duration: 900 },
  { key: 'queued', every: 250, duration: 300, options: { onOverlap: 'queue' } },
  {
    key: 'rerun',
    every: 200,
    duration: 100,
    options: { onCrash: 'rerun', retries: { times: 1, backoff: 50 } },
  },
  { key: 'caught-up', every: 250, duration: 2, options: { catchUp: { within: '1m', all: true } } },
  { key: 'stepped', every: 1000, steps: 20, duration: 30, options: { onCrash: 'rerun' } },
].map((job) => ({ ...job, ttl: TTL }));
/** Each has a handler of its own name. The observer stores them once, so after a loss of data they must be restored. */
const STORED_JOBS = [
  { key: 'stored-quick', every: 400, duration: 2 },
  { key: 'stored-stepped', every: 1000, steps: 10, duration: 30, options: { onCrash: 'rerun' } },
].map((job) => ({ ...job, ttl: TTL, stored: true }));
const LOCKS = ['x', 'x', 'y', 'z'].map((key) => ({ key, ttl: TTL, duration: 120 }));
/** Each instance holds one lock all the time. It must last through repeated blocks, and through any loss of data. */
const STEADY_TTL = 7500;
/** What docs/stores.md allows one instance on one server. */
const MAX_CONNECTIONS = 6;

/**
 * Runs a fleet on one store under the nemesis, then checks what it recorded. With `beside`, the URL of another build,
 * instance a runs that build, b runs today's, and c changes between the two whenever it is restarted.
 */
export async function trial({
  store: name,
  seed,
  seconds,
  spec = {},
  beside,
  only,
  stopAt,
  verbose = false,
}) {
  const store = await STORES[name]();
  const options = { url: store.url, historyLimit: 10_000, storeTimeout: 1000 };
  const jobs = spec.library || spec.jobs ? JOBS : [...JOBS, ...STORED_JOBS];
  const fleet = new Fleet({ options, jobs, locks: LOCKS, steady: STEADY_TTL, ...spec });
  const links = new Map();
  for (const instance of NAMES) {
    links.set(instance, await Promise.all(store.nodes.map(({ port }) => Link.to(port))));
  }
  const observer = await NestFactory.createApplicationContext(LockModule.forRoot(options), { logger: false });
  const runsOtherBuild = (instance) =>
    instance === 'a' ||
    (instance === 'c' && fleet.of('ready').filter(({ by }) => by === 'c').length % 2 === 0);
  const start = (instance) =>
    fleet.start(instance, {
      ...(beside && runsOtherBuild(instance) && { library: beside }),
      skew: NAMES.indexOf(instance) * 200,
      ports: Object.fromEntries(links.get(instance).map((link) => [link.target, link.port])),
    });

  const history = new Map(jobs.map(({ key }) => [key, []]));
  const readHistory = async () => {
    for (const { key } of jobs) {
      history.get(key).push(
        ...(await until(() =>
          observer
            .get(ExclusiveJobsService)
            .history(key)
            .catch(() => undefined),
        )),
      );
    }
  };
  const progress = () => {
    const since = monotonic();
    const idle = () =>
      [...jobs, ...LOCKS].filter(
        ({ key }) => !(fleet.notes.findLast((note) => note.type === 'write' && note.key === key)?.at > since),
      );
    return until(() => !idle().length, 15_000).then(
      () => [],
      () => idle().map(({ key }) => `no progress: ${key}`),
    );
  };

  const violations = [];
  const inject = (fault) => {
    const kinds = fault.name
      ? { ...INSTANCE_FAULTS, ...LONG_FAULTS }
      : { ...store.faults, ...store.losses, ...store.stalls };
    return kinds[fault.kind]({
      ...fault,
      fleet,
      links: links.get(fault.name),
      restart: () => start(fault.name),
    });
  };
  const playMainEvent = async (main, others) => {
    await sleep(700);
    await readHistory();
    const since = monotonic();
    let harming;
    const harm = () => (harming = Promise.all(others.map(inject)));
    // A restore takes its backup first, and the instances are harmed when it is put back.
    if (main.kind !== 'restore') void harm();
    await inject({
      ...main,
      beforeLoss: () =>
        sleep(700)
          .then(readHistory)
          .then(() => void harm()),
    });
    await harming;
    await sleep(700);
    violations.push(...(await progress()));
    // Unless the store could renew nothing for a long time, or the old build is among the instances.
    if (main.kind in store.stalls || main.kind === 'failover' || beside) return;
    for (const { by, at, reason } of fleet.of('steady-lost')) {
      if (at > since) violations.push(['lease lost:', by, 'at', at, 'as', reason, 'in', main.kind].join(' '));
    }
  };
  // The observer is one more instance.
  const allowed = (store.maxConnections ?? MAX_CONNECTIONS) * (store.connections ? NAMES.length + 1 : 1);
  let connections = 0;
  const counting = setInterval(async () => {
    const open =
      (await store.connections?.()) ?? Math.max(...[...links.values()].flat().map((link) => link.open));
    connections = Math.max(connections, open);
  }, 500);
  const found = () => [
    ...violations,
    ...findViolations(fleet.notes),
    ...(beside ? [] : findBrokenResumes(fleet.notes)),
    ...(beside || spec.byHand
      ? []
      : findFalseUp(
          fleet.notes,
          LOCKS.map(({ key }) => key),
        )),
    ...(connections > allowed && !beside
      ? [`connections: ${connections}, where ${allowed} are allowed`]
      : []),
    ...fleet.casualties.map((casualty) => `crash: ${JSON.stringify(casualty)}`),
  ];

  try {
    await Promise.all(NAMES.map(start));
    for (const { key, every } of jobs.filter(({ stored }) => stored)) {
      await observer.get(ExclusiveJobsService).schedule({ key, handler: key, every });
    }
    const from = Date.now();
    let faults = 0;
    for (const { main, faults: others } of rounds(seed, NAMES, store, only)) {
      if (Date.now() > from + seconds * 1000 || (stopAt && found().some((one) => one.startsWith(stopAt)))) {
        break;
      }
      if (verbose) console.log(name, Math.round(monotonic()), JSON.stringify({ main, others }));
      await (main ? playMainEvent(main, others) : Promise.all(others.map(inject)));
      faults += others.length + (main ? 1 : 0);
      await sleep(150);
    }

    let ticks = 0;
    if (!stopAt) {
      const to = Date.now() + (store.clock?.offset ?? 0);
      violations.push(...(await progress()));
      if (beside) {
        // The other build may have won every tick so far. Today's has to go on from what it leaves.
        await Promise.all(['a', 'c'].map((instance) => fleet.stop(instance, 'SIGTERM')));
        violations.push(...(await progress()));
      }
      await sleep(2000);
      await readHistory();
      for (const job of jobs) {
        const result = findUnaccounted(fleet.notes, history.get(job.key), job, from, to);
        ticks += result.ticks;
        violations.push(...result.lost);
      }
    }
    const holds = new Set(fleet.of('write').map(({ key, token }) => [key, token].join())).size;
    return {
      faults,
      ticks,
      runs: fleet.of('start').length,
      holds,
      connections,
      violations: found(),
      notes: fleet.notes,
    };
  } finally {
    clearInterval(counting);
    await fleet.close();
    await observer.close();
    for (const link of [...links.values()].flat()) link.close();
    await store.stop();
  }
}
