import { describe, expect, test } from '@jest/globals';
import { Inject, Injectable, Scope } from '@nestjs/common';
import { ExclusiveJobsService, JobHandler, LockConfigError } from 'nestjs-exclusive-cron';
import { LockTester, LockTestingModule } from 'nestjs-exclusive-cron/testing';
import { boot } from '../../../../../test/support/fixtures.js';
import { keysUpTo, second, storedFleet } from '../../../../../test/support/simulated-fleet.js';

const DIGEST = { key: 'a', handler: 'digest', every: '10s' };
const outcomes = async ({ jobs }, key = 'a') =>
  (await jobs.history(key)).map(({ outcome }) => outcome).reverse();

describe('schedule', () => {
  test('from an instance that runs no jobs, it is in force within a second and outlives every instance', async () => {
    const { world, runs, join } = storedFleet();
    const [api, worker] = [await join('api', { options: { runJobs: false } }), await join('worker')];
    await api.jobs.schedule({ ...DIGEST, every: '2s', data: { seller: 7 } });
    await world.advance(2000);
    expect(runs).toMatchObject([{ by: 'worker', tick: 2, at: 2, run: { key: 'a', data: { seller: 7 } } }]);
    expect(await api.jobs.list()).toMatchObject([{ key: 'a', handler: 'digest', instances: ['worker'] }]);
    expect(await api.jobs.instances()).toMatchObject([{ handlers: [] }, { handlers: ['digest'] }]);

    await Promise.all([api.terminate(), worker.terminate(), world.advance(4000)]);
    const next = await join('next');
    await world.advance(2000);
    expect(runs.at(-1)).toMatchObject({ by: 'next', tick: 8 });
    expect(await outcomes(next)).toEqual(['succeeded', 'missed', 'succeeded']);
  });

  test('with the same values it writes nothing, whatever the order of fields and the spelling', async () => {
    const { world, join } = storedFleet();
    const { jobs } = await join('api', { handler: false });
    await jobs.schedule({ key: 'a', handler: 'digest', cron: '0 8 * * MON', data: { x: 1, y: 2 } });
    const before = [...world.data.rows.values()];
    const again = { cron: ' 0  8 * * mon ', every: null, timeZone: null, data: { y: 2, x: 1 } };
    await jobs.schedule({ key: 'a', handler: 'digest', ...again });
    expect([...world.data.rows.values()]).toEqual(before);
  });

  test('a change holds from the next run on, also where the notice has not arrived', async () => {
    const { world, runs, join } = storedFleet();
    const [api] = [await join('api', { handler: false }), await join('worker')];
    await api.jobs.schedule({ ...DIGEST, data: 1 });
    await world.advance(9499);
    await api.jobs.schedule({ ...DIGEST, data: 2 });
    await world.advance(1001);
    await api.jobs.schedule({ ...DIGEST, every: '4s', data: 3 });
    await world.advance(6000);
    expect(runs.map(({ tick, run }) => [tick, run.data])).toEqual([
      [10, 2],
      [12, 3],
      [16, 3],
    ]);
    expect(await outcomes(api)).toEqual(['succeeded', 'rescheduled', 'succeeded', 'succeeded']);
  });

  test('it can move to another handler, and one that no instance has is listed without instances', async () => {
    const { world, runs, join } = storedFleet();
    const { jobs } = await join('one');
    await jobs.schedule(DIGEST);
    await jobs.schedule({ ...DIGEST, handler: 'invoice' });
    await world.advance(15_000);
    expect(await jobs.list()).toMatchObject([{ handler: 'invoice', instances: [], overdue: true }]);
    await join('two', { handler: 'invoice' });
    await world.advance(5000);
    expect(runs).toMatchObject([{ by: 'two', tick: 20 }]);
  });

  test('a call that failed before the fleet was told is finished when the store is back', async () => {
    const { world, runs, join } = storedFleet();
    const [api] = [await join('api', { handler: false }), await join('worker')];
    api.link.refusesText = 'notices';
    await expect(api.jobs.schedule(DIGEST)).rejects.toThrow('unreachable');
    api.link.refusesText = undefined;
    await world.advance(10_000);
    expect(runs).toMatchObject([{ tick: 10 }]);
  });

  test('one that is stored while the instance boots runs there', async () => {
    const { world, runs, join } = storedFleet();
    class Early {
      constructor(@Inject(ExclusiveJobsService) private readonly jobs) {}
      onApplicationBootstrap() {
        for (const key of keysUpTo(3)) void this.jobs.schedule({ ...DIGEST, key });
      }
    }
    await join('one', { providers: [Early] });
    await world.advance(10_000);
    expect(runs).toHaveLength(3);
  });

  test('it takes over the key, history and override of a registered job, and no tick runs twice', async () => {
    const { world, runs, join } = storedFleet();
    const [old, fresh] = [await join('old', { handler: false }), await join('fresh')];
    await old.jobs.register({
      key: 'a',
      ttl: '3s',
      every: '10s',
      handler: (run) => runs.push({ tick: second(run.scheduledAt) }),
    });
    await old.jobs.reschedule('a', { every: '4s' });
    await world.advance(4000);
    await fresh.jobs.schedule(DIGEST);
    await world.advance(8000);
    await world.finish(old.terminate());
    await world.advance(4000);
    expect(runs.map(({ tick }) => tick)).toEqual([4, 8, 12, 16]);
    expect(fresh.said('error')).toEqual([]);
    expect(await outcomes(fresh)).toEqual(['rescheduled', ...Array(4).fill('succeeded')]);
  });

  const circle = {};
  Object.assign(circle, { circle });
  test.each([
    [{ every: undefined, cron: '61 * * * *' }, /"61 \* \* \* \*" of job "a" is wrong/],
    [{ every: undefined, cron: '0 0 30 2 *' }, /never comes/],
    [{ every: undefined, cron: '0 8 * * *', timeZone: 'Mars/Olympus' }, /unknown time zone/],
    [{ cron: '0 8 * * *' }, /either cron or every/],
    [{ timeZone: 'local' }, /unknown time zone "local"/],
    [{ every: undefined, cron: '0 0 0 L * ? 2028' }, /more than six fields/],
    [{ every: 'soon' }, /interval of job "a"/],
    [{ data: circle }, /data of schedule "a" is not JSON/],
    [{ data: 'é'.repeat(8200) }, /is 16402 bytes, and the limit is 16384/],
    [{ handler: undefined }, /handler of schedule "a"/],
    [{ key: '' }, /key must be/],
    [{ retries: 1 }, /retries of schedule "a" is not a known option/],
    [{ key: 'in-code' }, /is in this app's code/],
  ])('%# is refused with its cause, and nothing is stored', async (changes, cause) => {
    const { world, join } = storedFleet();
    const { jobs } = await join('one');
    await jobs.register({ key: 'in-code', ttl: '5s', every: '1h', handler() {} });
    const before = world.data.recordKeys();
    await expect(jobs.schedule({ ...DIGEST, ...changes })).rejects.toThrow(cause);
    expect(world.data.recordKeys()).toEqual(before);
  });
});

describe('unschedule', () => {
  const namesIn = ({ data }) => data.recordKeys().filter((name) => name.endsWith(':a'));

  test('a run in progress finishes, nothing follows it, and in the end nothing is left', async () => {
    const { world, runs, join } = storedFleet({
      retries: 3,
      async body(run) {
        await run.checkpoint(1);
        await world.sleep(4000);
        throw new Error('no');
      },
    });
    const [one, two] = [await join('one'), await join('two')];
    await one.jobs.schedule(DIGEST);
    await world.advance(11_000);
    expect([await two.jobs.unschedule('a'), await two.jobs.unschedule('a')]).toEqual([true, false]);
    await world.advance(30_000);
    expect([runs.length, await one.jobs.keys(), namesIn(world)]).toEqual([1, [], ['control:a']]);
    await world.advance(75 * 60_000, 60_000);
    expect(namesIn(world)).toEqual([]);
  });

  test('a run that outlasts it is not retried for a new schedule with the same key', async () => {
    const body = () => ticks().length === 1 && world.sleep(5000).then(() => Promise.reject(new Error('no')));
    const { world, ticks, join } = storedFleet({ retries: 3, body });
    const { jobs } = await join('one');
    await jobs.schedule(DIGEST);
    await world.advance(10_000);
    await jobs.unschedule('a');
    await jobs.schedule(DIGEST);
    await world.advance(10_000);
    expect(ticks()).toEqual([10, 20]);
  });

  test('the record goes although the holder dies, and the key can be used again', async () => {
    const { world, runs, join } = storedFleet({ body: (run) => run.data && world.sleep(60_000) });
    const instances = { one: await join('one'), two: await join('two') };
    await instances.one.jobs.schedule({ ...DIGEST, data: true });
    await world.advance(10_000);
    const survivor = runs[0].by === 'one' ? instances.two : instances.one;
    await survivor.jobs.unschedule('a');
    instances[runs[0].by].kill();
    await world.advance(5000);
    expect(await survivor.jobs.keys()).toEqual([]);
    await survivor.jobs.schedule(DIGEST);
    await world.advance(6000);
    expect(runs[1].run.fencingToken).toBeGreaterThan(runs[0].run.fencingToken);
    expect(await outcomes(survivor)).toEqual(['succeeded']);
  });
});

describe('a store that loses its data', () => {
  test('does not get back from its maker what others have changed since', async () => {
    const { world, runs, join } = storedFleet();
    const [api, worker] = [await join('api', { handler: false }), await join('worker')];
    for (const key of ['changed', 'paused', 'removed']) {
      await api.jobs.schedule({ ...DIGEST, key, data: 'old' });
    }
    await world.advance(1000);
    await worker.jobs.schedule({ ...DIGEST, key: 'changed', data: 'new' });
    await Promise.all([worker.jobs.pause('paused'), worker.jobs.unschedule('removed')]);
    await Promise.all([worker.terminate(), world.advance(1000)]);
    world.data.reset();
    await world.advance(4000);
    await join('next');
    await world.advance(4000);
    expect(runs.map(({ run }) => run.data)).toEqual(['new']);
  });

  test('keeps a removal that was asked for while the schedule was missing', async () => {
    const { world, runs, join } = storedFleet();
    const [api, worker] = [await join('api', { handler: false }), await join('worker')];
    await worker.jobs.schedule(DIGEST);
    worker.link.mode = 'down';
    world.data.reset();
    await world.advance(750);
    await expect(api.jobs.pause('a')).rejects.toMatchObject({ reason: 'recovering' });
    await world.advance(5000);
    await api.jobs.unschedule('a');
    worker.link.mode = 'ok';
    await world.advance(10_000);
    expect([runs, await api.jobs.keys()]).toEqual([[], []]);
  });

  test('gets back a schedule from its maker long after the workers have read all again', async () => {
    const { world, runs, join } = storedFleet();
    const [api, worker] = [await join('api', { handler: false }), await join('worker')];
    worker.link.mode = 'down';
    await api.jobs.schedule(DIGEST);
    api.link.mode = 'down';
    world.data.reset();
    worker.link.mode = 'ok';
    await world.advance(7000);
    api.link.mode = 'ok';
    await world.advance(3000);
    expect(runs).toMatchObject([{ tick: 10 }]);
  });

  test('gets back schedules, data and pauses, but not one that an instance had not heard was removed', async () => {
    const { world, runs, join } = storedFleet();
    const [api, worker] = [await join('api', { handler: false }), await join('worker')];
    for (const key of ['kept', 'paused', 'removed']) await api.jobs.schedule({ ...DIGEST, key, data: key });
    await api.jobs.pause('paused');
    await world.advance(11_000);
    worker.link.mode = 'down';
    await api.jobs.unschedule('removed');
    await api.jobs.schedule({ ...DIGEST, key: 'new', data: 'new' });
    world.data.reset();
    worker.link.mode = 'ok';
    runs.length = 0;
    await world.advance(10_000);
    expect(runs.map(({ tick, run }) => `${run.data} ${tick}`).sort()).toEqual(['kept 20', 'new 20']);
    expect(await api.jobs.keys()).toEqual(['kept', 'new', 'paused']);
  });
});

describe('options and commands', () => {
  test('retries, checkpoints, lastSuccess and jitter', async () => {
    const { world, runs, join } = storedFleet({
      retries: 1,
      jitter: '5s',
      async body(run) {
        await run.checkpoint(run.attempt);
        if (runs.length === 1) throw new Error('once');
      },
    });
    const [{ jobs }] = [await join('one'), await join('two'), await join('three')];
    await jobs.schedule(DIGEST);
    await world.advance(25_000);
    expect(runs.map(({ tick, run }) => [tick, run.resumeFrom, run.lastSuccess?.checkpoint])).toEqual([
      [10, undefined, undefined],
      [10, 1, undefined],
      [20, undefined, 2],
    ]);
    expect(runs[0].at).toBeGreaterThan(10);
    expect(runs[2].at - runs[0].at).toBeCloseTo(10);
  });

  test.each([
    ['skip', [10, 30]],
    ['queue', [10, 20, 30]],
  ])('onOverlap %s, although its own run fills the handler', async (onOverlap, expected) => {
    const { world, ticks, join } = storedFleet({
      onOverlap,
      concurrency: 1,
      body: () => ticks().length === 1 && world.sleep(11_000),
    });
    await (await join('one')).jobs.schedule(DIGEST);
    await world.advance(30_000);
    expect(ticks()).toEqual(expected);
  });

  test('cancel drops a tick that has only just begun to wait for room', async () => {
    const { world, runs, join } = storedFleet({ concurrency: 1, body: () => world.sleep(2000) });
    const { jobs } = await join('one');
    for (const key of keysUpTo(3)) await jobs.schedule({ ...DIGEST, key });
    await world.advance(10_000);
    for (const key of keysUpTo(3)) await jobs.cancel(key);
    await world.advance(8000);
    expect([runs.length, await jobs.list()]).toMatchObject([
      1,
      Array(3).fill({ last: { outcome: 'cancelled' } }),
    ]);
  });

  test('catchUp after every instance was down', async () => {
    const { world, ticks, join } = storedFleet({ catchUp: { within: '25s', all: true } });
    await (await join('api', { handler: false })).jobs.schedule(DIGEST);
    await world.advance(41_000);
    await join('worker');
    await world.advance(1000);
    expect(ticks()).toEqual([20, 30, 40]);
  });

  test.each([
    [
      'wait',
      [
        [20, true],
        [30, true],
      ],
    ],
    ['skip', [[30, true]]],
    [
      'run',
      [
        [10, false],
        [20, false],
        [30, true],
      ],
    ],
  ])('onStoreDown %s', async (onStoreDown, expected) => {
    const { world, runs, join } = storedFleet({ onStoreDown });
    const { jobs, link } = await join('one');
    await jobs.schedule(DIGEST);
    link.mode = 'down';
    await world.advance(25_000);
    link.mode = 'ok';
    await world.advance(6000);
    expect(runs.map(({ tick, run }) => [tick, run.guarded])).toEqual(expected);
  });

  test('pause, trigger, rerun, cancel, withJobLock and forget, which keeps the schedule', async () => {
    const { world, runs, join } = storedFleet({ body: () => world.sleep(1500) });
    const [api] = [await join('api', { handler: false }), await join('one'), await join('two')];
    const then = async (command, time) => Promise.all([command, world.advance(time)]);
    await api.jobs.schedule(DIGEST);
    await then(api.jobs.pause('a'), 11_000);
    await then(api.jobs.trigger('a'), 3000);
    await then(api.jobs.resume('a'), 0);
    await then(api.jobs.rerun('a', '2027-03-01T00:00:10Z'), 750);
    await then(api.jobs.cancel('a'), 4000);
    await then(
      api.jobs.withJobLock('a', () => world.sleep(3000)),
      6000,
    );
    expect(await outcomes(api)).toEqual(['paused', 'succeeded', 'cancelled', 'succeeded']);
    expect(runs.at(-1).tick).toBe(20);
    expect(runs.at(-1).at).toBeGreaterThan(22);
    await then(api.jobs.forget('a'), 8000);
    expect([runs.at(-1).tick, await outcomes(api)]).toEqual([30, ['succeeded']]);
  });

  test('reschedule outlasts a schedule call with the same values, until null or a new schedule', async () => {
    const { world, ticks, join } = storedFleet();
    const { jobs } = await join('one');
    const inForce = async () => (await jobs.list())[0].schedule.every;
    await jobs.schedule(DIGEST);
    await jobs.reschedule('a', { every: '3s' });
    await jobs.schedule({ ...DIGEST, data: 'other' });
    await world.advance(6000);
    expect(ticks()).toEqual([3, 6]);
    await jobs.reschedule('a', null);
    expect(await inForce()).toBe(10_000);
    await jobs.reschedule('a', { every: '3s' });
    await jobs.schedule({ ...DIGEST, every: '7s' });
    expect(await inForce()).toBe(7000);
  });

  test("another environment runs none of production's, and says so once", async () => {
    const { world, runs, join } = storedFleet();
    const { jobs } = await join('production', { env: { NODE_ENV: 'production' } });
    for (const key of keysUpTo(10)) await jobs.schedule({ ...DIGEST, key });
    const staging = await join('staging', { env: { NODE_ENV: 'staging' } });
    await world.advance(12_000);
    expect(runs.map(({ by, at }) => `${by} ${at}`)).toEqual(Array(10).fill('production 10'));
    expect(staging.said('error')).toEqual([expect.stringContaining('LOCK_PREFIX')]);
  });

  test('list and keys filter by handler and prefix, and page', async () => {
    const { jobs } = await storedFleet().join('one');
    await jobs.register({ key: 'x:0', ttl: '5s', every: '1h', handler() {} });
    for (const key of ['x:3', 'x:1', 'y:1']) await jobs.schedule({ ...DIGEST, key });
    await jobs.schedule({ ...DIGEST, key: 'x:2', handler: 'other' });
    expect(await jobs.keys({ prefix: 'x:', limit: 3 })).toEqual(['x:0', 'x:1', 'x:2']);
    expect(await jobs.keys({ handler: 'digest', after: 'x:1' })).toEqual(['x:3', 'y:1']);
    expect(await jobs.list({ handler: 'digest', prefix: 'x', after: 'x:1', limit: 1 })).toMatchObject([
      { key: 'x:3' },
    ]);
    await expect(jobs.keys({ limit: 0 })).rejects.toThrow(LockConfigError);
  });
});

describe('@JobHandler', () => {
  test('needs no ScheduleModule, and LockTester fires its ticks', async () => {
    const seen = [];
    class Digests {
      @JobHandler('digest', '30s')
      send(run) {
        seen.push([this instanceof Digests, run.data, run.resumeFrom, run.scheduledAt.toISOString()]);
      }
    }
    const imports = [LockTestingModule.forRoot({ now: '2027-02-03' })];
    const { app, jobs, events } = await boot(undefined, { imports, providers: [Digests] });
    await jobs.schedule({
      key: 'a',
      handler: 'digest',
      cron: '0 8 L * *',
      timeZone: 'Europe/Warsaw',
      data: 1,
    });
    expect(await app.get(LockTester).fireTick('a')).toMatchObject({ status: 'succeeded' });
    await app.get(LockTester).fireTick('a', { resumeFrom: 5 });
    expect(seen).toEqual([
      [true, 1, undefined, '2027-02-28T07:00:00.000Z'],
      [true, 1, 5, '2027-03-31T06:00:00.000Z'],
    ]);
    expect(events[0]).toMatchObject({ status: 'started', handler: 'digest' });
  });

  test('the boot fails with every mistake', async () => {
    class Wrong {
      @JobHandler('twice', '30s') one() {}
      @JobHandler('twice', '30s') two() {}
      @JobHandler('none', '30s', { concurrency: 0 }) three() {}
    }
    @Injectable({ scope: Scope.REQUEST })
    class Scoped {
      @JobHandler('scoped', '30s') run() {}
    }
    await expect(boot({ url: 'memory:' }, { providers: [Wrong, Scoped] })).rejects.toThrow(
      /by Wrong.one and by Wrong.two[^]*concurrency of Wrong.three[^]*Scoped.run has @JobHandler/,
    );
  });
});
