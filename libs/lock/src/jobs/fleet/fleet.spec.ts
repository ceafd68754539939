import { describe, expect, test } from '@jest/globals';
import { fleet, second, START } from '../../../../../test/support/simulated-fleet.js';

const HOUR = 3_600_000;

describe('one schedule', () => {
  test('a deploy brings its schedule, which old instances follow with one warning, and nothing is owed', async () => {
    const { world, join, ticks } = fleet({ catchUp: '1h' });
    const old = await join('old');
    await world.advance(17_000);
    const fresh = await join('new', { every: '4s' });
    await world.advance(15_000);
    expect(await old.status()).toMatchObject({
      schedule: { every: 4000 },
      instances: ['old', 'new'],
      disagreeing: [{ instance: 'old', schedule: { every: 10_000 } }],
    });
    await world.finish(old.terminate());
    await world.advance(8000);
    expect(ticks()).toEqual([10, 20, 24, 28, 32, 36, 40]);
    expect(await fresh.status()).toMatchObject({ instances: ['new'], disagreeing: [] });
    expect(await fresh.history()).toEqual([
      'succeeded 10',
      'rescheduled 17.5',
      ...ticks()
        .slice(1)
        .map((tick) => `succeeded ${tick}`),
    ]);
    expect(fresh.said('warn')).toEqual([
      expect.stringMatching(/follows .* every 4000 ms, from "new".* 10000 ms/),
    ]);
  });

  test('a frequent job that is made rare gets no more of its old ticks, is not overdue, and runs its next', async () => {
    const { world, join, ticks } = fleet({ every: '1s' });
    const old = await join('old');
    await world.advance(2000);
    const fresh = await join('new', { every: '1m' });
    await world.advance(3000);
    await world.finish(old.terminate());
    await world.advance(20_000);
    expect(await fresh.status()).toMatchObject({ schedule: { every: 60_000 }, overdue: false });
    await world.advance(40_000);
    expect(ticks()).toEqual([1, 2, 60]);
  });

  test.each([
    ['is stopped', (instance) => instance.terminate(), 10],
    ['dies', (instance) => instance.kill(), 90],
  ])('when the newest instance %s, the old schedule comes back', async (_, end, backBy) => {
    const { world, join, ticks } = fleet();
    const old = await join('old');
    await world.advance(1000);
    await world.finish(end(await join('new', { every: '1h' })));
    await world.advance(100_000);
    expect(ticks()[0]).toBeLessThanOrEqual(backBy);
    expect(await old.status()).toMatchObject({
      schedule: { every: 10_000 },
      instances: ['old'],
      overdue: false,
    });
    expect((await old.history()).filter((entry) => !/^(succeeded|rescheduled)/.test(entry))).toEqual([]);
  });

  test('instances that each pick their own minute, with clocks far apart, run once an hour', async () => {
    const { world, join, ticks } = fleet({ timeZone: 'UTC' });
    for (const [minute, skew] of [
      [10, HOUR],
      [25, 0],
      [40, -HOUR],
    ]) {
      await join(`at-${minute}`, { cron: `${minute} * * * *`, skew });
      await world.advance(1000);
    }
    await world.advance(2 * HOUR, 10_000);
    expect(ticks()).toEqual([40 * 60, 100 * 60]);
  });

  test('instances in two zones run once a day', async () => {
    const { world, join, ticks } = fleet({ cron: '0 9 * * *' });
    await join('tokyo', { timeZone: 'Asia/Tokyo' });
    await world.advance(1000);
    const warsaw = await join('warsaw', { timeZone: 'Europe/Warsaw' });
    await world.advance(25 * HOUR, 60_000);
    expect(ticks()).toEqual([8 * 3600]);
    expect((await warsaw.status()).schedule).toEqual({ cron: '0 9 * * *', zone: 'Europe/Warsaw' });
  });

  test('03:00 becoming 02:00 at 02:30 is in the history and the log, with the tick that it costs', async () => {
    const { world, join } = fleet({ timeZone: 'UTC' });
    const old = await join('old', { cron: '0 3 * * *' });
    await world.advance(2.5 * HOUR, 60_000);
    await world.finish(old.terminate());
    const fresh = await join('new', { cron: '0 2 * * *' });
    expect(await fresh.jobs.history('job')).toMatchObject([
      {
        outcome: 'rescheduled',
        previousSchedule: { cron: '0 3 * * *' },
        schedule: { cron: '0 2 * * *' },
        droppedTick: new Date(START + 3 * HOUR),
      },
    ]);
    expect(fresh.said('warn')).toEqual([
      expect.stringMatching(/tick 2027-03-01T03:00:00.000Z will not run.* next tick is 2027-03-02T02:00/),
    ]);
  });

  test('an instance that returns from a partition does not bring back the schedule of one that died', async () => {
    const { world, join } = fleet();
    const [steady, away] = [await join('steady'), await join('away')];
    await world.advance(1000);
    const dead = await join('dead', { every: '7s' });
    await world.advance(1000);
    dead.kill();
    away.link.mode = 'down';
    await world.advance(100_000, 1000);
    away.link.mode = 'ok';
    await world.advance(10_000);
    expect((await steady.history()).filter((entry) => entry.startsWith('rescheduled'))).toHaveLength(2);
  });

  test('a rollback is a change too, although the deploy before it could not finish its writes', async () => {
    const { world, join } = fleet();
    const old = await join('old');
    await old.jobs.reschedule('job', { every: '3s' });
    await old.jobs.reschedule('job', null);
    const body = world.data.bodyOf('control:job');
    await world.advance(1000);
    const fresh = await join('new', { every: '1h' });
    world.data.setBody('control:job', body);
    await world.advance(30_000);
    await world.finish(fresh.terminate());
    await world.advance(10_000);
    expect((await old.history()).slice(2).map((entry) => entry.split(' ')[0])).toEqual([
      'rescheduled',
      'rescheduled',
      'succeeded',
    ]);
  });

  test('a tick that jitter is still delaying runs, although the schedule changes first', async () => {
    const { world, join, runs } = fleet({ every: '1h', jitter: '10m' });
    const a = await join('a');
    await world.advance(HOUR + 5000, 5000);
    await a.jobs.reschedule('job', { every: '5h' });
    expect(runs).toEqual([]);
    await world.advance(600_000, 5000);
    expect(runs.map(({ tick }) => tick)).toEqual([3600]);
  });

  test('an outage longer than every presence lease does not change the schedule', async () => {
    const { world, join } = fleet();
    const old = await join('old');
    await world.advance(1000);
    const fresh = await join('new', { every: '7s' });
    await world.advance(1000);
    old.link.mode = fresh.link.mode = 'down';
    await world.advance(200_000, 1000);
    old.link.mode = 'ok';
    await world.advance(1000);
    fresh.link.mode = 'ok';
    await world.advance(20_000);
    expect((await old.history()).filter((entry) => entry.startsWith('rescheduled'))).toHaveLength(1);
  });
});

describe('reschedule', () => {
  test('changes the fleet at once, outlasts a deploy and a loss of data, and ends with null', async () => {
    const { world, join, ticks } = fleet();
    const [a, operator] = [await join('a'), await join('operator', { job: false })];
    await operator.jobs.reschedule('job', { every: '3s' });
    await world.advance(6000);
    const b = await join('b', { every: '20s' });
    await world.finish(a.terminate());
    world.data.reset();
    await world.advance(9000);
    expect(await operator.status()).toMatchObject({ schedule: { every: 3000 }, rescheduled: true });
    await b.jobs.reschedule('job', null);
    await world.advance(30_000);
    expect(ticks()).toEqual([3, 6, 9, 12, 15, 20, 40]);
    expect(await operator.status()).toMatchObject({ rescheduled: false, disagreeing: [] });
  });

  test("keeps the job's zone unless it is given one", async () => {
    const { join } = fleet({ cron: '0 9 * * *', timeZone: 'Asia/Tokyo' });
    const a = await join('a');
    await a.jobs.reschedule('job', { cron: ' 0  10 * * * ' });
    expect((await a.status()).schedule).toEqual({ cron: '0 10 * * *', zone: 'Asia/Tokyo' });
  });

  test.each([
    [{ cron: '61 * * * *' }, /schedule "61 \* \* \* \*" of job "job" is wrong/],
    [{ cron: '* * * * *', timeZone: 'Mars/Olympus' }, /unknown time zone/],
    [{ every: 'often' }, /interval of job "job"/],
    [{ cron: '* * * * *', every: '1s' }, /either cron or every/],
    [{ corn: '* * * * *' }, /corn/],
    [undefined, /either cron or every|must be/],
  ])('refuses %j, and stores nothing', async (schedule, message) => {
    const a = await fleet().join('a');
    await expect(a.jobs.reschedule('job', schedule)).rejects.toThrow(message);
    expect(await a.status()).toMatchObject({ schedule: { every: 10_000 }, rescheduled: false });
  });
});

test.each([
  ['4s', 4],
  ['1h', 10],
])(
  'jitter of %s delays each start alike on every instance, within %d s, and moves no tick',
  async (jitter, limit) => {
    const { world, join, runs } = fleet({ jitter });
    const [a, b] = [await join('a'), await join('b')];
    await world.advance(29_000);
    await world.finish(a.terminate());
    await world.advance(20_000);
    const last = runs.slice(-4);
    expect(last.map(({ by, tick }) => `${by} ${tick}`)).toEqual(['a 10', 'a 20', 'b 30', 'b 40']);
    const [delay, ...others] = new Set(last.map(({ at, tick }) => Math.round((at - tick) * 1000)));
    expect([delay > 0, delay < limit * 1000, others]).toEqual([true, true, []]);
    expect(await b.status()).toMatchObject({ overdue: false, last: { outcome: 'succeeded' } });
  },
);

describe('environments', () => {
  const as = (NODE_ENV) => ({ env: { NODE_ENV } });

  test.each(['staging', 'development', 'test'])(
    'NODE_ENV=%s takes no tick, trigger or schedule from production, even while that is down, and says why once',
    async (environment) => {
      const { world, join, runs } = fleet();
      const production = await join('production', as('production'));
      const other = await join('other', { ...as(environment), every: '1s' });
      await world.advance(20_000);
      await world.finish(production.terminate());
      await other.jobs.trigger('job');
      await world.advance(20_000);
      expect(runs.map(({ by, tick }) => `${by} ${tick}`)).toEqual(['production 10', 'production 20']);
      expect(other.said('error')).toEqual([expect.stringMatching(`NODE_ENV="${environment}".*LOCK_PREFIX`)]);
      expect(await other.status()).toMatchObject({ instances: [], overdue: true });
    },
  );

  test('an instance that was there first gives the job up to production', async () => {
    const { world, join, runs } = fleet();
    await join('laptop', as('development'));
    await world.advance(10_000);
    await join('production', as(' Production '));
    await world.advance(30_000);
    expect(runs.map(({ by }) => by)).toEqual(['laptop', 'production', 'production', 'production']);
  });

  test('an instance without NODE_ENV runs the job, and forget frees it from production', async () => {
    const { world, join, runs } = fleet();
    await world.finish((await join('production', as('production'))).terminate());
    const staging = await join('staging', as('staging'));
    const plain = await join('plain', as(undefined));
    await world.advance(10_000);
    await world.finish(plain.terminate());
    await staging.jobs.forget('job');
    await world.advance(10_000);
    expect(runs.map(({ by }) => by)).toEqual(['plain', 'staging']);
  });

  test("what one ran before it could reach the store stays out of production's record", async () => {
    const { world, join } = fleet({ onStoreDown: 'run' });
    const production = await join('production', as('production'));
    production.leave();
    const laptop = await join('laptop', { ...as('development'), mode: 'down' });
    await world.advance(11_000);
    laptop.link.mode = 'ok';
    await world.advance(1000);
    expect([laptop.events.at(-1).status, await production.history()]).toEqual(['succeeded', []]);
  });

  test('a forget that failed halfway can be repeated', async () => {
    const { world, join, runs } = fleet();
    await world.finish((await join('production', as('production'))).terminate());
    const staging = await join('staging', as('staging'));
    world.data.deleteRecord('job:job');
    await staging.jobs.forget('job');
    await world.advance(10_000);
    expect(runs).toHaveLength(1);
  });

  test('one that stands by does not run the job unguarded when the store is down', async () => {
    const { world, join, runs } = fleet({ onStoreDown: 'run' });
    await join('production', as('production'));
    const staging = await join('staging', as('staging'));
    staging.link.mode = 'down';
    await world.advance(10_000);
    expect(runs.map(({ by }) => by)).toEqual(['production']);
  });
});

test('LOCK_RUN_JOBS=false runs no tick or trigger and brings no schedule, while locks and control work', async () => {
  const { world, join, runs } = fleet();
  const worker = await join('worker');
  const script = await join('script', { env: { LOCK_RUN_JOBS: ' False\r' }, every: '1s' });
  await world.advance(10_000);
  await world.finish(worker.terminate());
  await script.jobs.trigger('job');
  await world.advance(20_000);
  expect(runs.map(({ by, tick }) => `${by} ${tick}`)).toEqual(['worker 10']);
  expect(await script.status()).toMatchObject({ instances: [], waiting: [{ reason: 'trigger' }] });
  expect(await script.locks.withLock('key', '5s', () => 'held')).toBe('held');
});

describe('instances()', () => {
  const names = async ({ jobs }) => (await jobs.instances()).map(({ instance }) => instance);

  test('lists the live ones with their app, boot time and jobs', async () => {
    const { world, join } = fleet();
    await join('worker', { skew: HOUR, options: { appName: 'shop' }, env: { NODE_ENV: 'production' } });
    await world.advance(2000);
    const api = await join('api', { options: { runJobs: false } });
    const [worker, other] = await api.jobs.instances();
    expect(worker).toMatchObject({
      instance: 'worker',
      app: 'shop',
      environment: 'production',
      jobs: ['job'],
    });
    expect([second(worker.bootedAt), second(other.bootedAt), other.jobs]).toEqual([0.5, 2.5, []]);
  });

  test('drops one that stops at once and one that dies within 75 s, keeps an idle one, and takes back one that was away', async () => {
    const { world, join } = fleet({ every: '300d' });
    const idle = await join('idle');
    await world.advance(1000);
    const [stopped, away] = [await join('stopped'), await join('away')];
    await world.finish(stopped.terminate());
    away.link.mode = 'down';
    expect(await names(idle)).toEqual(['idle', 'away']);
    await world.advance(75_000, 1000);
    expect(await names(idle)).toEqual(['idle']);
    await world.advance(1000);
    await join('new');
    await world.advance(1000);
    away.link.mode = 'ok';
    await world.advance(1000);
    world.data.reset();
    await world.advance(600_000, 1000);
    expect(await names(idle)).toEqual(['idle', 'away', 'new']);
  });

  test('instances that keep dying leave nothing to pile up in the store', async () => {
    const { world, join } = fleet({ every: '300d' });
    for (let boot = 0; boot < 10; boot++) {
      const instance = await join(`pod-${boot}`);
      await world.advance(1000);
      instance.kill();
      await world.advance(80_000, 10_000);
    }
    expect(world.data.recordKeys().filter((key) => key.startsWith('instance:')).length).toBeLessThan(3);
    expect(JSON.parse(world.data.bodyOf('instances')).instances).toHaveLength(1);
  });
});
