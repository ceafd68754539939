// How a fleet shares stored schedules: who asks, who steps in, and what waits.
import { expect, test } from '@jest/globals';
import * as fc from 'fast-check';
import { keysUpTo, storedFleet } from '../../../../../test/support/simulated-fleet.js';
import { Ranking } from './ranking.js';
import { askingTime, patienceFor } from './tick-timing.js';

async function fleetWith({ instances, schedules, every = '10s', ...handler }) {
  const fleet = storedFleet(handler);
  const members = [];
  for (let index = 0; index < instances; index++) members.push(await fleet.join(`pod-${index}`));
  const keys = keysUpTo(schedules);
  await Promise.all(keys.map((key) => members[0].jobs.schedule({ key, handler: 'digest', every })));
  await fleet.world.advance(1000);
  /** Each key's ticks, if all have the same. */
  const ticksOfEach = () => [
    ...new Set(
      keys.map((key) =>
        fleet.runs
          .filter(({ run }) => run.key === key)
          .map(({ tick }) => tick)
          .join(),
      ),
    ),
  ];
  return { ...fleet, members, keys, ticksOfEach };
}

test('instances agree on an order for each key, and one that leaves changes only its own places', async () => {
  const names = fc.uniqueArray(fc.uuid(), { minLength: 2, maxLength: 12 });
  await fc.assert(
    fc.property(names, fc.string(), (instances, key) => {
      const orderAmong = (some) => some.map((_, rank) => new Ranking(some[0], some).at(rank, key));
      const order = orderAmong(instances);
      expect(order.map((own) => new Ranking(own, instances).rankOf(key))).toEqual([...order.keys()]);
      expect(orderAmong(instances.slice(1))).toEqual(order.filter((name) => name !== instances[0]));
    }),
    { seed: 15 },
  );
});

test('every rank has asked, and written down what must wait, before the next tick', async () => {
  await fc.assert(
    fc.property(fc.nat(), fc.integer({ min: 8, max: 20_000 }), (start, gap) => {
      const times = [0, 1, 2].map((rank) => askingTime(start, gap, rank));
      expect(times).toEqual([start, ...times.slice(1).sort((a, b) => a - b)]);
      expect(times[2] + patienceFor(gap)).toBeLessThan(start + gap);
    }),
    { seed: 15 },
  );
});

test('eight instances share the runs evenly, start them on time, log nothing, and ask about as often as two', async () => {
  const asks = {};
  for (const instances of [2, 8]) {
    const { world, runs, members, ticksOfEach } = await fleetWith({ instances, schedules: 400 });
    const calls = [];
    for (const { link } of members) link.calls = calls;
    members.at(-1).logs.length = 0;
    await world.advance(23_000);
    asks[instances] = calls.join().match(/"job:/g).length / runs.length;
    expect([ticksOfEach(), runs.filter(({ at, tick }) => at !== tick)]).toEqual([['10,20'], []]);
    expect(members.at(-1).logs).toEqual([]);
    for (const { options } of members) {
      expect(runs.filter(({ by }) => by === options.instanceId).length).toBeGreaterThan(
        (0.6 * 800) / instances,
      );
    }
  }
  expect(asks[8] / asks[2]).toBeLessThan(1.1);
});

test.each([
  [1, '10s', 1],
  [4, '10s', 3],
  [4, '1s', 0.5],
])(
  '%i of 6 die just before a tick of every %s: nothing is missed, or more than %d s late',
  async (dead, every, late) => {
    const { world, runs, members, ticksOfEach } = await fleetWith({ instances: 6, schedules: 60, every });
    await world.advance(8400);
    for (const { kill } of members.slice(0, dead)) kill();
    runs.length = 0;
    await world.advance(every === '1s' ? 2700 : 24_000, 100);
    expect(ticksOfEach()).toEqual([every === '1s' ? '10,11,12' : '10,20,30']);
    expect(Math.max(...runs.map(({ at, tick }) => at - tick))).toBe(late);
  },
);

test('once the presence of the dead has run out, their share starts on time again', async () => {
  const { world, runs, members } = await fleetWith({ instances: 3, schedules: 30 });
  members[0].kill();
  await world.advance(125_000, 500);
  runs.length = 0;
  await world.advance(10_000);
  expect(runs.map(({ at }) => at)).toEqual(Array(30).fill(130));
});

test('a crash is rerun within a TTL, and more handovers than the feed names are continued within a second', async () => {
  const { world, runs, members, keys, join } = await fleetWith({
    instances: 2,
    schedules: 150,
    every: '1m',
    concurrency: 200,
    onCrash: 'rerun',
    async body(run, { sleep }) {
      while (runs.length < 400) await sleep(250).then(() => run.stopping.throwIfAborted());
    },
  });
  await world.advance(60_000);
  members[0].kill();
  await world.advance(3500);
  expect(new Set(runs.filter(({ by }) => by === 'pod-1').map(({ run }) => run.key)).size).toBe(keys.length);
  await join('next');
  void members[1].terminate();
  await world.advance(1000);
  expect(runs.filter(({ by }) => by === 'next')).toHaveLength(keys.length);
});

test('ticks beyond concurrency wait oldest first, also past later ticks, show as waiting, and none is missed', async () => {
  let [running, most, isSlow] = [0, 0, true];
  const { world, runs, members, ticksOfEach } = await fleetWith({
    instances: 1,
    schedules: 12,
    concurrency: 2,
    async body(_run, { sleep }) {
      most = Math.max(most, ++running);
      if (isSlow) await sleep(4300);
      running--;
    },
    onOverlap: 'queue',
  });
  await world.advance(13_000);
  const waiting = (await members[0].jobs.list()).filter((job) => job.waiting.length > 0);
  expect(waiting).toMatchObject(Array(8).fill({ overdue: false, waiting: [{ reason: 'queued' }] }));
  await world.advance(20_000);
  isSlow = false;
  await world.advance(10_000);
  expect([most, ticksOfEach()]).toEqual([2, ['10,20,30,40']]);
  expect(runs.slice(0, 12).map(({ tick }) => tick)).toEqual(Array(12).fill(10));
});

test.each([500, 5000])(
  'ticks that have waited %i ms at a shutdown are run by the next instance to boot',
  async (waited) => {
    const { world, members, join, ticksOfEach } = await fleetWith({
      instances: 1,
      schedules: 20,
      every: '1m',
      concurrency: 1,
      body: (_run, { sleep }) => sleep(700),
    });
    await world.advance(58_500 + waited);
    await Promise.all([members[0].terminate(), world.advance(20_000)]);
    await join('next');
    await world.advance(15_000);
    expect(ticksOfEach()).toEqual(['60']);
  },
);

test('a fleet that is full does not have every instance read every record', async () => {
  const body = (_run, { sleep }) => sleep(20_000);
  const { world, members } = await fleetWith({
    instances: 8,
    schedules: 400,
    every: '1m',
    concurrency: 2,
    body,
  });
  await world.advance(58_000);
  const calls = [];
  for (const { link } of members) link.calls = calls;
  await world.advance(6000);
  expect(calls.join().match(/"job:/g).length / 400).toBeLessThan(3.5);
});

test('an idle instance with many schedules calls the store as often as one with none', async () => {
  const counts = [];
  for (const schedules of [0, 200]) {
    const { world, members } = await fleetWith({ instances: 2, schedules, every: '300d' });
    await world.advance(200_000, 500);
    members[0].link.calls = [];
    await world.advance(120_000, 500);
    counts.push(members[0].link.calls.length);
  }
  expect(counts[1]).toBe(counts[0]);
});
