import { expect, test } from '@jest/globals';
import * as fc from 'fast-check';
import { DistributedLockService, ExclusiveJobsService } from 'nestjs-exclusive-cron';
import { openApp } from '../../libs/lock/src/nest/open-app.js';
import { QuorumStore } from '../../libs/lock/src/stores/quorum/quorum.store.js';
import { network, World } from '../support/simulation.js';
import { findUnaccounted, findViolations } from './checker.js';
import { MemoryAcceptor, MemoryNode } from './memory-acceptor.js';
import { seeded } from './nemesis.js';

const MODES = ['ok', 'down', 'slow', 'lose-reply', 'lose-request'];
const JOB = { key: 'job', ttl: 1000, every: 700 };

/** Three instances contend for a job and a lock while `steps` harm them. */
async function simulate(quorum, policy, duration, steps) {
  const world = new World();
  const notes = [];
  const random = seeded(duration);
  // The library's own jitter too, so that a failure repeats.
  Math.random = random;
  const nodes = [0, 1, 2].map(() => new MemoryNode(world.clock));
  let over = false;

  const booting = Promise.all(
    ['a', 'b', 'c'].map(async (by, index) => {
      const instance = world.instance(by, index * 40_000);
      const { clock } = instance.options;
      const links = quorum
        ? nodes.map(() => ({ mode: 'ok', delay: () => random() * 60 }))
        : [Object.assign(instance.link, { delay: () => random() * 700 })];
      const store = quorum
        ? new QuorumStore(
            nodes.map((node, at) => network(new MemoryAcceptor(node, world.clock), clock, links[at])),
            clock,
            250,
          )
        : instance.options.store;
      const app = await openApp({ ...instance.options, store, storeTimeout: 1000, historyLimit: 1000 });
      const [jobs, locks] = [app.get(ExclusiveJobsService), app.get(DistributedLockService)];
      const pause = (delay) => new Promise((resolve) => clock.setTimer(resolve, delay));
      const work = async (key, holding, length) => {
        for (let left = length; left >= 0; left -= 200) {
          holding.assertHeld();
          notes.push({ type: 'write', key, by, token: holding.fencingToken, at: notes.length });
          await pause(200);
        }
      };
      const handler = (run) =>
        notes.push({
          type: 'start',
          key: 'job',
          by,
          tick: Number(run.scheduledAt),
          attempt: run.attempt,
          token: run.fencingToken,
        }) && work('job', run, duration);
      jobs.events.subscribe(({ status, scheduledAt, until, reason }) =>
        notes.push({ type: status, key: 'job', tick: Number(scheduledAt), until: Number(until), reason }),
      );
      void jobs.register({ ...JOB, ...policy, handler });
      void (async () => {
        while (!over) {
          await locks.withLock('lock', 1000, (lock) => work('lock', lock, 400)).catch(() => pause(300));
        }
      })();
      return { ...instance, links, jobs };
    }),
  );
  const instances = await world.finish(booting);

  const heal = async (time) => {
    for (const { links, thaw } of instances) {
      for (const link of links) link.mode = 'ok';
      thaw();
    }
    await world.advance(time);
  };
  const from = world.clock.wall();
  const history = [];
  const readHistory = async () => history.push(...(await world.finish(instances[0].jobs.history('job'))));
  for (const { who, link, fault, wait, wiped } of steps) {
    const instance = instances[who];
    if (fault === 'freeze') instance.freeze();
    else if (fault === 'thaw') instance.thaw();
    else if (fault !== 'reset') instance.links[link % instance.links.length].mode = fault;
    else {
      // The promise needs an instance that remembers and can say so.
      await heal(3000);
      await readHistory();
      for (const data of quorum ? wiped.map((node) => nodes[node]) : [world.data]) {
        data.reset();
      }
      await world.advance(1000);
    }
    await world.advance(wait);
  }
  const to = world.clock.wall();
  await heal(4000);
  const healed = notes.length;
  await world.advance(5000);
  await readHistory();
  over = true;

  expect(findViolations(notes)).toEqual([]);
  if (!policy.catchUp) expect(findUnaccounted(notes, history, JOB, from + 1, to).lost).toEqual([]);
  expect(
    new Set(
      notes
        .slice(healed)
        .filter(({ type }) => type === 'write')
        .map(({ key }) => key),
    ),
  ).toEqual(new Set(['job', 'lock']));
}

const step = fc.record({
  who: fc.nat(2),
  link: fc.nat(2),
  fault: fc.constantFrom(...MODES, ...MODES, 'freeze', 'thaw', 'reset'),
  /** Which nodes of a quorum a reset empties: a minority, a majority or all. */
  wiped: fc.subarray([0, 1, 2], { minLength: 1 }),
  wait: fc.nat(1500),
});
const policy = fc.constantFrom(
  {},
  { onCrash: 'rerun', retries: 1 },
  { onOverlap: 'queue' },
  { catchUp: { within: '5s', all: true } },
);

test.each([
  ['one store', false, 200],
  ['a quorum', true, 80],
])(
  'ticks and leases keep the promise on %s under any schedule of faults',
  async (_, quorum, numRuns) => {
    const runs = Number(process.env.MODEL_RUNS ?? numRuns);
    const property = fc.asyncProperty(
      policy,
      fc.nat(2500),
      fc.array(step, { minLength: 5, maxLength: 25 }),
      (...scenario) => simulate(quorum, ...scenario),
    );
    await fc.assert(property, { seed: 20270102, numRuns: runs, endOnFailure: true });
  },
  600_000,
);
