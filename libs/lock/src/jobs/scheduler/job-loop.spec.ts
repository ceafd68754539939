import { describe, expect, test } from '@jest/globals';
import { map } from 'rxjs';
import { gate } from '../../../../../test/support/fixtures.js';
import { fleet, second, START } from '../../../../../test/support/simulated-fleet.js';

describe('ticks', () => {
  test('clocks that are minutes apart and different boot times give one run a tick, on time', async () => {
    const { world, join, runs } = fleet();
    await join('a', { skew: -90_000 });
    await world.advance(3300);
    const b = await join('b', { skew: 120_000 });
    await world.advance(30_000);
    expect(runs.map(({ tick, at }) => [tick, at])).toEqual([
      [10, 10],
      [20, 20],
      [30, 30],
    ]);
    expect(b.said('log')).toContain('Skipped job "job" tick 2027-03-01T00:00:10.000Z: claimed, holder "a"');
    expect([...b.said('warn'), ...b.said('error')]).toEqual([]);
  });

  test('a tick costs a loser one round trip and the winner two', async () => {
    const { world, join, runs } = fleet({ ttl: '30s', body: (_, world) => world.sleep(5) });
    const instances = { a: await join('a'), b: await join('b'), c: await join('c') };
    await world.advance(15_000);
    instances.a.leave();
    for (const { link } of Object.values(instances)) link.calls = [];
    await world.advance(10_000);
    const trips = (name) => instances[name].link.calls.filter((call) => call.includes('job:job')).length;
    expect(runs.map(({ by }) => by)).toEqual(['a', 'b']);
    expect([trips('b'), trips('c')]).toEqual([2, 1]);
  });

  test('in a crowd of jobs an instance asks first for those it ran last, and takes over the rest when they are left', async () => {
    const { world, join } = fleet();
    const [a, b] = [await join('a'), await join('b')];
    const keys = Array.from({ length: 200 }, (_, index) => `tenant-${index}`);
    const ran = [];
    const register = ({ jobs }, some) =>
      Promise.all(
        some.map((key) =>
          jobs.register({ key, ttl: '30s', every: '10s', handler: () => jobs === a.jobs && ran.push(key) }),
        ),
      );
    const [own, others] = [0, 1].map((side) => keys.filter((_, index) => index % 2 === side));
    await Promise.all([register(a, own), register(b, others)]);
    await world.advance(10_000);
    await register(a, others);
    b.kill();
    ran.length = 0;
    await world.advance(10_000);
    expect(ran).toHaveLength(200);
    expect([new Set(ran.slice(0, 100)), new Set(ran.slice(100))]).toEqual([new Set(own), new Set(others)]);
  });

  test('a job that is registered or triggered under a lock does not share that lock', async () => {
    const { world, join } = fleet();
    const { jobs, locks } = await join('a');
    const order = [];
    const handler = () => locks.withLock('stock', '5s', () => order.push('job'), { wait: '1m' });
    const outer = locks.withLock('stock', '5s', async () => {
      await jobs.register({ key: 'ticking', ttl: '3s', every: '7s', handler });
      await jobs.register({ key: 'triggered', ttl: '3s', every: '300d', handler });
      await jobs.trigger('triggered');
      await world.sleep(7000);
      order.push('outer');
    });
    await Promise.all([outer, world.advance(7500)]);
    expect(order.slice(0, 3)).toEqual(['outer', 'job', 'job']);
  });

  test('timers that fire 1 ms early and 900 ms late mean the same tick', async () => {
    const { world, join, runs } = fleet();
    const [early, late] = [await join('early'), await join('late')];
    const { setTimer } = early.options.clock;
    early.options.clock.setTimer = (callback, delay, routine) =>
      setTimer(callback, delay > 1000 ? delay - 1 : delay, routine);
    await world.advance(19_000);
    late.freeze();
    await world.advance(1400);
    late.thaw();
    await world.advance(100);
    expect(runs.map(({ tick, at }) => [tick, at])).toEqual([
      [10, 10],
      [20, 20],
    ]);
    expect(late.events.at(-1)).toMatchObject({
      reason: 'claimed',
      holder: 'early',
      scheduledAt: runs[1].run.scheduledAt,
    });
  });

  test('after a blocked event loop the latest tick runs and the lost ones are reported', async () => {
    const { world, join, ticks } = fleet();
    const a = await join('a');
    a.freeze();
    await world.advance(35_000);
    a.thaw();
    await world.advance(5000);
    expect(ticks()).toEqual([30, 40]);
    expect(await a.history()).toEqual(['missed 10-20', 'succeeded 30', 'succeeded 40']);
    expect(a.said('warn')).toEqual([expect.stringMatching(/missed ticks .*:10.000Z to .*:20.000Z/)]);
  });

  test.each([
    ['skip', [10, 40], ['succeeded 10', 'overlap 20-30', 'running 40']],
    ['queue', [10, 30], ['succeeded 10', 'overlap 20', 'running 30']],
  ])('a run of many TTLs with onOverlap %s', async (onOverlap, expected, history) => {
    const { world, join, ticks } = fleet({ onOverlap, body: (_, world) => world.sleep(25_000) });
    await join('a');
    const b = await join('b');
    await world.advance(41_000);
    expect(ticks()).toEqual(expected);
    expect(await b.history()).toEqual(history);
    expect(b.said('warn')[0]).toMatch(/:20.000Z: (overlap, holder "a"|a later tick took its place)$/);
  });

  test('a different app under the same key is named', async () => {
    const { world, join } = fleet();
    await join('a', { options: { appName: 'shop' } });
    const b = await join('b', { options: { appName: 'billing' } });
    await world.advance(10_000);
    expect(b.said('error')).toEqual([
      expect.stringMatching(/key-clash.*"shop\/registered" and "billing\/registered".*LOCK_PREFIX/),
    ]);
  });

  test("a record ahead of the store's clock is an error, which forget clears", async () => {
    const { world, join, ticks } = fleet();
    const a = await join('a');
    await world.advance(10_000);
    world.step = -3_600_000;
    await world.advance(10_000);
    expect(a.said('error')).toEqual([expect.stringContaining('future-record')]);
    await a.jobs.forget('job');
    await world.advance(10_000);
    expect(ticks()).toEqual([10, -3570]);
  });

  test.each(['before', 'after'])(
    "tokens still grow when the store's clock steps back %s forget, with no instance left that remembers",
    async (when) => {
      const { world, join, runs } = fleet();
      const a = await join('a');
      await world.advance(10_000);
      a.leave();
      if (when === 'before') world.step = -3_600_000;
      await a.jobs.forget('job');
      world.step = -3_600_000;
      const b = await join('b');
      await world.advance(20_000);
      const [first, next, last] = runs.map(({ run }) => run.fencingToken);
      expect([next > first, last > next]).toEqual([true, true]);
      expect((await b.jobs.history('job')).map(({ startedAt }) => second(startedAt))).toEqual([-3570, -3580]);
    },
  );

  test.each([
    ['skip', true],
    ['queue', true],
    ['skip', false],
  ])(
    'a far holder of a frequent job keeps its lease and reports, with onOverlap %s and renewRecords %p',
    async (onOverlap, renewsByMarker) => {
      const body = (_, world) => (runs.length === 1 ? world.sleep(9000) : undefined);
      const { world, join, runs } = fleet({ every: 200, onOverlap, body });
      const far = await join('far');
      if (!renewsByMarker) far.link.lacks = 'renewRecords';
      Object.assign(far.link, { mode: 'slow', delay: () => 120 });
      await world.advance(1000, 20);
      const near = await join('near');
      await world.advance(8000, 20);
      expect(runs).toHaveLength(1);
      await world.advance(2500, 20);
      far.link.mode = 'ok';
      const history = await near.history();
      expect(history.filter((entry) => /^(interrupted|lease-lost)/.test(entry))).toEqual([]);
      expect(history[0]).toBe(`succeeded ${runs[0].tick}`);
      expect(history[1]).toMatch(/^overlap/);
      expect(runs.length).toBeGreaterThan(5);
    },
  );
});

describe('endings', () => {
  test('a body that throws is logged as it is, retried with back-off, and blocks nothing', async () => {
    const error = new Error('no route to postgres://app:hunter2@db');
    const { world, join, runs } = fleet({
      retries: { times: 2, backoff: '1s' },
      body: () => Promise.reject(error),
    });
    const a = await join('a');
    await world.advance(20_000);
    expect(runs.map(({ tick, at, attempt }) => [tick, at, attempt])).toEqual([
      [10, 10, 1],
      [10, 11, 2],
      [10, 13, 3],
      [20, 20, 1],
    ]);
    expect(a.logs.map(({ err }) => err)).toContain(error);
    expect((await a.jobs.history('job'))[0]).toMatchObject({
      outcome: 'failed',
      error: 'no route to postgres://app:***@db',
    });
  });

  test('a body that never settles is aborted at its timeout, and the job is free one TTL later', async () => {
    const { world, join, runs, ticks } = fleet({
      timeout: '8s',
      body: ({ scheduledAt }) => (second(scheduledAt) === 10 ? new Promise(() => {}) : undefined),
    });
    const a = await join('a');
    await world.advance(18_000);
    expect(runs[0].run.signal.reason).toMatchObject({ code: 'LOCK_LOST', reason: 'max-hold' });
    await expect(a.jobs.forget('job')).rejects.toThrow('is running');
    await a.jobs.trigger('job');
    await world.advance(12_000);
    expect(runs[1].at).toBeGreaterThan(19.5);
    expect(runs[1].at).toBeLessThanOrEqual(21.1);
    expect(ticks().at(-1)).toBe(30);
    expect((await a.history())[0]).toBe('timed-out 10');
  });

  test('a survivor reports a crash within one TTL, and does not repeat the tick', async () => {
    const { world, join, ticks } = fleet({ body: (_, world) => world.sleep(4000) });
    const [a, b] = [await join('a'), await join('b')];
    await world.advance(11_000);
    a.kill();
    await world.advance(3000);
    expect(b.events.at(-1)).toMatchObject({ status: 'interrupted', instance: 'a' });
    await world.advance(6000);
    expect(ticks()).toEqual([10, 20]);
  });

  test('a tick that kills its instance is run again only once', async () => {
    const { world, join, runs } = fleet({ onCrash: 'rerun', every: '1m', body: () => new Promise(() => {}) });
    const instances = { a: await join('a'), b: await join('b'), c: await join('c') };
    await world.advance(60_000);
    instances[runs[0].by].kill();
    await world.advance(3500);
    instances[runs[1].by].kill();
    await world.advance(20_000);
    expect(runs.map(({ tick, attempt }) => [tick, attempt])).toEqual([
      [60, 1],
      [60, 2],
    ]);
  });

  test.each([
    ['of 400 KB full of URLs', () => new Error('{"href":"http://catalog:8080/items/1"},'.repeat(10_000))],
    ['of 20 MB', () => new Error(`http://h:80/${'x'.repeat(2e7)}`)],
    [
      'whose message cannot be read',
      () => Object.defineProperty(new Error(), 'message', { get: () => JSON.parse('') }),
    ],
    ['that is no object', () => Symbol('odd')],
  ])('an error %s ends its run as failed, in few words', async (_, makeError) => {
    const { world, join } = fleet({ body: () => Promise.reject(makeError()) });
    const a = await join('a');
    await world.advance(10_000);
    const [{ outcome, error }] = await a.jobs.history('job');
    expect([outcome, error.length > 0, error.length <= 1000]).toEqual(['failed', true, true]);
    expect(String(a.said('error')[1]).length).toBeLessThanOrEqual(1000);
  });

  test('a listener that throws harms nothing', async () => {
    const { world, join, ticks } = fleet();
    const a = await join('a');
    a.jobs.events.subscribe(() => Promise.reject(new Error('async listener')));
    a.jobs.events.pipe(map(String)).subscribe(() => JSON.parse('sync listener'));
    a.jobs.events.pipe(map(() => JSON.parse('operator'))).subscribe();
    await world.advance(20_000);
    expect(ticks()).toEqual([10, 20]);
    expect(a.said('error')).toHaveLength(9);
  });
});

describe('while nobody is up', () => {
  test.each([
    [undefined, [10, 60], ['succeeded 10', 'missed 20-50', 'succeeded 60']],
    ['2s', [10, 60], ['succeeded 10', 'missed 20-50', 'succeeded 60']],
    ['1h', [10, 50, 60], ['succeeded 10', 'missed 20-40', 'succeeded 50', 'succeeded 60']],
    [
      { within: '30s', all: true },
      [10, 30, 40, 50, 60],
      ['succeeded 10', 'missed 20', 'succeeded 30', 'succeeded 40', 'succeeded 50', 'succeeded 60'],
    ],
  ])('catchUp %p', async (catchUp, expected, history) => {
    const { world, join, ticks } = fleet({ catchUp });
    const a = await join('a');
    await world.advance(10_000);
    a.leave();
    await world.advance(44_000);
    expect((await a.jobs.list())[0]).toMatchObject({ key: 'job', overdue: true });
    const b = await join('b');
    await world.advance(6000);
    expect(ticks()).toEqual(expected);
    expect(await b.history()).toEqual(history);
    expect((await b.jobs.list())[0]).toMatchObject({
      overdue: false,
      nextTick: new Date(START + 70_000),
      last: { outcome: 'succeeded' },
    });
  });
});

describe('while the store is down', () => {
  test.each([
    ['wait', [30], ['missed 10-20', 'succeeded 30']],
    ['skip', [], ['store-down 10-30']],
    ['run', [10, 10, 20, 20, 30, 30], [10, 10, 20, 20, 30, 30].map((tick) => `succeeded ${tick}`)],
  ])('%s', async (onStoreDown, expected, history) => {
    const { world, join, runs, ticks } = fleet({ onStoreDown, catchUp: '1h' });
    const both = [await join('a'), await join('b')];
    for (const { link } of both) link.mode = 'down';
    await world.advance(33_000);
    for (const { link } of both) link.mode = 'ok';
    await world.advance(1000);
    expect(ticks()).toEqual(expected);
    expect(runs.every(({ run }) => run.guarded === (onStoreDown === 'wait'))).toBe(true);
    expect(await both[0].history()).toEqual(history);
  });

  test.each(['lose-reply', 'lose-request'])('a claim that meets %s uses up no tick', async (mode) => {
    const { world, join, runs } = fleet();
    const a = await join('a');
    await world.advance(9400);
    a.link.mode = mode;
    await world.advance(4000);
    a.link.mode = 'ok';
    await world.advance(4000);
    expect(runs.map(({ tick, attempt }) => [tick, attempt])).toEqual([[10, 1]]);
  });

  test('an instance that boots without the store and with its clock far ahead blocks no later tick', async () => {
    const { world, join, runs } = fleet({ onStoreDown: 'run' });
    const a = await join('a', { skew: 3_600_000, mode: 'down' });
    await world.advance(12_000);
    a.link.mode = 'ok';
    await world.advance(10_000);
    expect(runs.map(({ tick, run }) => [tick, run.guarded])).toEqual([
      [3610, false],
      [20, true],
    ]);
  });

  test('a store that answers heartbeats but refuses writes is not hammered', async () => {
    const { world, join, ticks } = fleet();
    const a = await join('a');
    Object.assign(a.link, { refuses: 'swap', calls: [] });
    await world.advance(14_000);
    expect(a.link.calls.length).toBeLessThan(150);
    a.link.refuses = undefined;
    await world.advance(1000);
    expect(ticks()).toEqual([10]);
  });

  test('a tick is kept although the run before it could not say that it had ended', async () => {
    const done = gate();
    const { world, join, ticks } = fleet({ ttl: '1m', body: () => done.opened });
    const [a, b] = [await join('a'), await join('b')];
    await world.advance(11_000);
    a.link.mode = b.link.mode = 'down';
    done.open();
    await world.advance(11_000);
    b.link.mode = 'ok';
    await world.advance(1000);
    a.link.mode = 'ok';
    await world.advance(1000);
    expect(ticks()).toEqual([10, 20]);
  });

  test.each(['retry', 'rerun'])(
    'a %s and a kept tick that are both due when it returns both run',
    async (kind) => {
      const body = ({ scheduledAt, attempt }, world) =>
        second(scheduledAt) === 10 && attempt === 1 ? Promise.reject(new Error('once')) : world.sleep(1000);
      const { world, join, runs } = fleet({
        body,
        retries: kind === 'retry' ? { times: 1, backoff: '5s' } : 0,
      });
      const [a, operator] = [await join('a'), await join('operator')];
      operator.leave();
      await world.advance(11_000);
      a.link.mode = 'down';
      if (kind === 'rerun') await operator.jobs.rerun('job', START + 10_000);
      await world.advance(11_000);
      a.link.mode = 'ok';
      await world.advance(4000);
      expect(runs.map(({ tick, attempt }) => [tick, attempt])).toEqual([
        [10, 1],
        [10, 2],
        [20, 1],
      ]);
    },
  );

  test.each(['skip', 'run'])(
    'a grace period is no outage: with %s a tick waits it out, and runs once',
    async (onStoreDown) => {
      const { world, join, runs } = fleet({ onStoreDown });
      await Promise.all([join('a'), join('b')]);
      await world.advance(8500);
      world.data.reset();
      await world.advance(4000);
      expect(runs.map(({ tick, run }) => [tick, run.guarded])).toEqual([[10, true]]);
    },
  );

  test('a pause made elsewhere survives a store that forgets, and is not caught up', async () => {
    const { world, join, ticks } = fleet({ catchUp: '1h' });
    const [a, operator] = [await join('a'), await join('operator')];
    operator.leave();
    await operator.jobs.pause('job');
    await world.advance(1000);
    world.data.reset();
    await world.advance(30_000);
    await operator.jobs.resume('job');
    await world.advance(10_000);
    expect(ticks()).toEqual([40]);
    expect(await a.history()).toEqual(['paused 10-30', 'succeeded 40']);
  });
});

test('wrong job settings and unknown jobs are named', async () => {
  const { jobs } = await fleet().join('a');
  const job = { key: 'other', ttl: '1s', every: '1s', handler() {} };
  expect(() => jobs.register({ ...job, retries: -1, onCrash: 'ignore', catchup: '1h' })).toThrow(
    /3 problems[^]*onCrash[^]*retries[^]*catchup/,
  );
  expect(() => jobs.register({ ...job, cron: '* * * * *' })).toThrow('either cron or every');
  expect(() => jobs.register({ ...job, key: 'job' })).toThrow('used twice');
  await expect(jobs.pause('jbo')).rejects.toMatchObject({ code: 'JOB_NOT_FOUND' });
  await expect(jobs.rerun('job', START + 3)).rejects.toThrow('not a past tick');
});

test('a retry that falls due together with a tick does not cost the tick', async () => {
  const body = ({ attempt }, world) =>
    runs.length === 1 ? Promise.reject(new Error('once')) : world.sleep(attempt);
  const { world, join, runs } = fleet({ body, retries: { times: 1, backoff: '10s' } });
  await Promise.all([join('a'), join('b')]);
  await world.advance(21_000);
  expect(runs.map(({ tick }) => tick)).toEqual([10, 10, 20]);
});

describe('commands', () => {
  test.each(['1h', { within: '1h', all: true }])(
    'ticks of a pause during which nobody was up are not caught up with catchUp %p',
    async (catchUp) => {
      const { world, join, ticks } = fleet({ catchUp });
      const a = await join('a');
      await world.advance(10_000);
      await a.jobs.pause('job');
      a.leave();
      await world.advance(34_000);
      await a.jobs.resume('job');
      await world.advance(10_000);
      const b = await join('b');
      await world.advance(1000);
      expect(ticks()).toEqual([10, 50]);
      expect(await b.history()).toEqual(['succeeded 10', 'paused 20-40', 'succeeded 50']);
    },
  );

  test.each([
    [{ within: '1h', all: true }, ['succeeded 10', 'succeeded 20', 'paused 30-40', 'succeeded 50']],
    [undefined, ['missed 10-20', 'paused 30-40', 'succeeded 50']],
  ])(
    'ticks that were owed before a pause are still owed after it, with catchUp %p',
    async (catchUp, expected) => {
      const { world, join } = fleet({ catchUp });
      const a = await join('a');
      a.leave();
      await world.advance(24_000);
      await a.jobs.pause('job');
      await world.advance(20_000);
      await a.jobs.resume('job');
      const b = await join('b');
      await world.advance(6000);
      expect((await b.history()).toSorted()).toEqual(expected.toSorted());
    },
  );

  test('forget does not let an instance that was cut off run a tick again', async () => {
    const { world, join, ticks } = fleet();
    const [a, b] = [await join('a'), await join('b')];
    b.link.mode = 'down';
    await world.advance(11_000);
    await a.jobs.forget('job');
    b.link.mode = 'ok';
    await world.advance(10_000);
    expect(ticks()).toEqual([10, 20]);
  });

  test('rerun starts a retry that waits out a long back-off now, and once', async () => {
    const body = ({ attempt }) => (attempt === 1 ? Promise.reject(new Error('once')) : undefined);
    const { world, join, runs } = fleet({ body, every: '1m', retries: { times: 1, backoff: '1h' } });
    const a = await join('a');
    await world.advance(61_000);
    await a.jobs.pause('job');
    await a.jobs.rerun('job', START + 60_000);
    await world.advance(1000);
    expect(runs.map(({ attempt }) => attempt)).toEqual([1, 2]);
    expect(JSON.parse(world.data.bodyOf('job:job')).due).toBeUndefined();
  });

  test('a command that keeps losing to other writers gives up, and says so', async () => {
    const { world, join } = fleet({ every: 100 });
    await join('near');
    const far = await join('far');
    far.leave();
    Object.assign(far.link, { mode: 'slow', delay: () => 200 });
    await expect(world.finish(far.jobs.pause('job'))).rejects.toMatchObject({ reason: 'contended' });
  });
});

describe('a record that cannot be read', () => {
  test.each(['{"rev":', 'null', '{"rev":1,"tick":"soon"}'])(
    '%s stops its job alone, and never runs it unguarded',
    async (text) => {
      const { world, join, ticks } = fleet({ onStoreDown: 'run' });
      const a = await join('a');
      const others = [];
      await a.jobs.register({
        key: 'other',
        ttl: '3s',
        every: '10s',
        handler: (run) => others.push(run.guarded),
      });
      world.data.setBody('job:job', text);
      await world.advance(20_000);

      expect([ticks(), others, a.locks.status().state]).toEqual([[], [true, true], 'up']);
      expect(a.said('error')[0]).toMatch(
        /^Job "job" cannot run: The record of job "job" cannot be read .*forget/,
      );
      expect(a.events.filter(({ reason }) => reason === 'error')).toHaveLength(2);
      expect(await a.jobs.list()).toMatchObject([
        { key: 'job', overdue: true, error: expect.stringContaining('cannot be read') },
        { key: 'other', overdue: false },
      ]);
      await expect(a.jobs.pause('job')).rejects.toMatchObject({ code: 'RECORD_UNREADABLE' });

      await a.jobs.forget('job');
      await world.advance(10_000);
      expect(ticks()).toEqual([30]);
    },
  );

  test('is not forgotten while a run may still hold it', async () => {
    const { world, join, runs } = fleet({ body: (_, world) => world.sleep(8000) });
    const a = await join('a');
    await world.advance(10_000);
    world.data.setBody('job:job', 'garbage');
    await expect(a.jobs.forget('job')).rejects.toThrow('may be running');
    await world.advance(4000);
    expect(runs[0].run.signal.aborted).toBe(true);
    await a.jobs.forget('job');
  });

  test('in the change feed or the history is logged or passed over, and commands still arrive', async () => {
    const { world, join, runs } = fleet();
    const [a, operator] = [await join('a'), await join('operator')];
    operator.leave();
    await world.advance(10_000);
    world.data.setBody('notices', 'not JSON');
    world.data.addToLog('job:job', 'not JSON', '{}');
    await world.advance(2000);
    // Nest's logger is global, so it is that of the app which booted last.
    expect(operator.said('error')).toEqual([expect.stringContaining('"notices" cannot be read')]);
    expect(await a.history()).toEqual(['succeeded 10']);
    await operator.jobs.trigger('job');
    await world.advance(1000);
    expect(runs).toHaveLength(2);
  });
});

test('fields that a later release has added to a record outlast ticks and commands', async () => {
  const { world, join, ticks } = fleet();
  const a = await join('a');
  const stored = () => JSON.parse(world.data.bodyOf('job:job'));
  world.data.setBody('job:job', JSON.stringify({ later: { fact: 1 }, ...stored() }));
  await world.advance(10_000);
  await a.jobs.pause('job');
  expect([ticks(), stored()]).toMatchObject([[10], { later: { fact: 1 }, paused: true }]);
});

test('a TTL that can never be trusted is refused, and one that looks like seconds gets one warning', async () => {
  const { jobs, locks, said } = await fleet().join('a');
  const register = (key, ttl) => jobs.register({ key, ttl, every: '1m', handler() {} });
  expect(() => register('two', 2)).toThrow(/ttl of job "two" is 2 ms.*'2s'/);
  await expect(locks.acquire('key', 2)).rejects.toMatchObject({ code: 'LOCK_CONFIG' });
  await Promise.all([
    register('bare', 30),
    register('text', '30'),
    register('meant', '40ms'),
    register('long', 1000),
  ]);
  expect(said('warn')).toEqual([expect.stringMatching(/job "bare" is 30 milliseconds.*'30s'/)]);
});
