import { expect, test } from '@jest/globals';
import { Logger } from '@nestjs/common';
import fc from 'fast-check';
import { resolveSettings } from '../../libs/lock/src/config/settings.js';
import { ExclusiveJobsService } from '../../libs/lock/src/jobs/exclusive-jobs.service.js';
import { JobScheduler } from '../../libs/lock/src/jobs/job-scheduler.js';
import { DistributedLockService } from '../../libs/lock/src/locks/distributed-lock.service.js';
import { MemoryData, MemoryStore } from '../../libs/lock/src/stores/memory/memory.store.js';
import { RedlockStore } from '../../libs/lock/src/stores/redlock/redlock.store.js';
import { Stores } from '../../libs/lock/src/stores/stores.js';
import { network, World } from '../support/simulation.js';
import { findUnaccounted, findViolations } from './checker.js';
import { seeded } from './nemesis.js';

Logger.overrideLogger(false);
const MODES = ['ok', 'down', 'slow', 'lose-reply', 'lose-request'];
const JOB = { key: 'job', ttl: 1000, every: 700 };

/** A quorum node in memory: what the Lua of RedisVoter does. */
class MemoryVoter extends MemoryStore {
  server = '';
  constructor(node, clock) {
    super(node.data, clock);
    Object.assign(this, { node, time: clock });
  }
  async vote(proposals) {
    return proposals.map(({ key, ballot, value, ttl }) => {
      const slot = (this.node.slots[key] ??= {
        promised: '',
        accepted: '',
        value: { body: null, log: [], earlier: [] },
        ends: 0,
        log: [],
      });
      if (ballot && ballot >= slot.promised) {
        Object.assign(
          slot,
          { promised: ballot },
          value && {
            accepted: ballot,
            value,
            ends: this.time.wall() + ttl,
            log: [...slot.log, ...value.earlier],
          },
        );
      }
      return { ...slot, expiresIn: Math.max(0, slot.ends - this.time.wall()), recovering: false };
    });
  }
  async logs(requests) {
    return requests.map(({ key }) => this.node.slots[key]?.log ?? []);
  }
}

/** Three instances contend for a job and a lock while `steps` harm them. */
async function simulate(quorum, policy, duration, steps) {
  const world = new World();
  const notes = [];
  const random = seeded(duration);
  // The library's own jitter too, so that a failure repeats.
  Math.random = random;
  const nodes = [0, 1, 2].map(() => ({ data: new MemoryData(), slots: {} }));
  let over = false;

  const instances = await Promise.all(
    ['a', 'b', 'c'].map(async (by, index) => {
      const instance = world.instance(by, index * 40_000);
      const { clock } = instance.options;
      const links = quorum
        ? nodes.map(() => ({ mode: 'ok', delay: () => random() * 60 }))
        : [Object.assign(instance.link, { delay: () => random() * 700 })];
      const store = quorum
        ? new RedlockStore(
            nodes.map((node, at) => network(new MemoryVoter(node, world.clock), clock, links[at])),
            clock,
            250,
          )
        : instance.options.store;
      const settings = resolveSettings({
        ...instance.options,
        store,
        storeTimeout: 1000,
        historyLimit: 1000,
      });
      const stores = await Stores.open(settings);
      const scheduler = new JobScheduler(stores, settings);
      const [jobs, locks] = [
        new ExclusiveJobsService(scheduler, stores, settings),
        new DistributedLockService(stores, settings),
      ];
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
      await stores.start();
      await scheduler.bootstrap();
      void jobs.register({ ...JOB, ...policy, handler });
      void (async () => {
        while (!over) {
          await locks.withLock('lock', 1000, (lock) => work('lock', lock, 400)).catch(() => pause(300));
        }
      })();
      return { ...instance, links, jobs };
    }),
  );

  const heal = async (time) => {
    for (const { links, thaw } of instances) {
      for (const link of links) link.mode = 'ok';
      thaw();
    }
    await world.advance(time);
  };
  const from = world.clock.wall();
  const history = [];
  const readHistory = async () => {
    const reading = instances[0].jobs.history('job');
    await world.advance(500);
    history.push(...(await reading));
  };
  for (const { who, link, fault, wait } of steps) {
    const instance = instances[who];
    if (fault === 'freeze') instance.freeze();
    else if (fault === 'thaw') instance.thaw();
    else if (fault !== 'forget') instance.links[link % instance.links.length].mode = fault;
    else if (!quorum) {
      await heal(3000);
      await readHistory();
      world.data.forget(world.clock.wall());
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
  fault: fc.constantFrom(...MODES, ...MODES, 'freeze', 'thaw', 'forget'),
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
