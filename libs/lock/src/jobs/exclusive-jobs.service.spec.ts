import { describe, expect, test } from '@jest/globals';
import { fleet, second, START } from '../../../../test/support/simulated-fleet.js';

describe('history', () => {
  const failAt = (tick) => (run) =>
    second(run.scheduledAt) === tick ? Promise.reject(new Error('boom')) : undefined;
  const ticksOf = (entries) => entries.map(({ scheduledAt }) => second(scheduledAt));

  test('keeps a failure through any number of successes', async () => {
    const { world, join } = fleet({ every: '1s', body: failAt(2) });
    const a = await join('a');
    await world.advance(250_000, 1000);
    expect(await a.jobs.history('job', { failed: true })).toMatchObject([
      { outcome: 'failed', error: 'boom' },
    ]);
    expect(await a.jobs.history('job')).toHaveLength(101);
    expect(ticksOf(await a.jobs.history('job', { limit: 2 }))).toEqual([250, 249]);
  });

  test('keeps the last 100 failures', async () => {
    const { world, join } = fleet({ every: '1s', body: () => Promise.reject(new Error('always')) });
    const a = await join('a');
    await world.advance(130_000, 1000);
    const failures = ticksOf(await a.jobs.history('job', { failed: true }));
    expect([failures.length, failures[0], failures.at(-1)]).toEqual([100, 130, 31]);
  });

  test.each([
    new Date(START + 25_000),
    '2027-03-01T00:00:25Z',
    START + 25_000,
    15_000,
    '15s',
    ' 15 seconds ',
  ])('since %p', async (since) => {
    const { world, join } = fleet({ body: failAt(30) });
    const a = await join('a');
    await world.advance(40_000);
    expect(ticksOf(await a.jobs.history('job', { since }))).toEqual([40, 30]);
    expect(ticksOf(await a.jobs.history('job', { since, failed: true, limit: 1 }))).toEqual([30]);
  });

  test('refuses a since that is no time', async () => {
    const a = await fleet().join('a');
    await expect(a.jobs.history('job', { since: 'lately' })).rejects.toThrow('since must be a date');
  });

  test('tells the ticks that a dead holder cost from those that a slow run did', async () => {
    const { world, join } = fleet({ ttl: '30s', body: (_, world) => world.sleep(100_000) });
    const [a, b] = [await join('a'), await join('b')];
    await world.advance(34_000);
    a.kill();
    await world.advance(26_000);
    const history = await b.jobs.history('job');
    expect(await b.history()).toEqual(['interrupted 10', 'overlap 20', 'missed 30-50', 'running 60']);
    expect(history[1]).toMatchObject({ instance: 'a', error: expect.stringContaining('had died') });
  });
});

describe('withJobLock', () => {
  test('waits for a run, keeps the job from running for many TTLs, and loses no tick', async () => {
    const { world, join, runs } = fleet({ body: (_, world) => world.sleep(2000) });
    const [worker, api] = [await join('worker'), await join('api', { job: false })];
    await world.advance(10_000);
    const body = async () => {
      const from = second(world.clock.wall());
      await world.sleep(12_000);
      return from;
    };
    const from = await world.finish(api.jobs.withJobLock('job', body, { ttl: '3s' }));
    await world.advance(4000);
    expect(from).toBeCloseTo(12, 0);
    expect(runs.map(({ tick, at }) => [tick, Math.floor(at)])).toEqual([
      [10, 10],
      [20, 24],
    ]);
    expect(await worker.history()).toEqual(['succeeded 10', 'succeeded 20']);
  });

  test("gives up after wait, passes on the body's error, re-enters, and names an unknown job", async () => {
    const { world, join } = fleet({ body: (_, world) => world.sleep(5000) });
    const { jobs } = await join('a');
    await expect(jobs.withJobLock('job', () => Promise.reject(new Error('mine')))).rejects.toThrow('mine');
    expect(await jobs.withJobLock('job', () => jobs.withJobLock('job', () => 'inner'))).toBe('inner');
    await expect(jobs.withJobLock('jbo', String)).rejects.toMatchObject({ code: 'JOB_NOT_FOUND' });
    await world.advance(10_000);
    await expect(world.finish(jobs.withJobLock('job', String, { wait: '1s' }))).rejects.toMatchObject({
      code: 'LOCK_TIMEOUT',
      holder: 'a',
    });
  });

  test('whose holder dies frees the job after its TTL, and is no crash of the job', async () => {
    const { world, join } = fleet({ onCrash: 'rerun' });
    const [worker, api] = [await join('worker'), await join('api', { job: false })];
    void api.jobs.withJobLock('job', () => new Promise(() => {}), { ttl: '12s' });
    await world.advance(250);
    api.kill();
    await world.advance(15_000);
    expect(await worker.history()).toEqual(['succeeded 10']);
  });

  test("is named once to those who give withLock a job's key", async () => {
    const { locks, said } = await fleet().join('a');
    for (const key of ['job', 'job', 'other']) await locks.withLock(key, '5s', String);
    expect(said('warn')).toEqual([expect.stringMatching(/"job".*withJobLock/)]);
  });
});

test.each([
  ['history', { since: '7' }, 'since must be'],
  ['history', { since: 'last 7' }, 'since must be'],
  ['history', { since: true }, 'since must be'],
  ['reschedule', { every: '6' }, 'needs a unit'],
  ['reschedule', { every: '1d', timeZone: 'Europe/Warsaw' }, 'no time zone'],
])('%s refuses %j', async (method, given, cause) => {
  const { jobs } = await fleet().join('a');
  await expect(jobs[method]('job', given)).rejects.toThrow(cause);
});

test('withJobLock gets the next turn of a job whose runs follow each other without a pause', async () => {
  const { world, join, runs } = fleet({ every: 500, onOverlap: 'queue', body: () => world.sleep(730) });
  await join('worker');
  const { jobs } = await join('script', { job: false });
  await world.advance(2000);
  const runsMeanwhile = async () => -runs.length + (await world.sleep(3000).then(() => runs.length));
  expect(await world.finish(jobs.withJobLock('job', runsMeanwhile, { wait: '2s' }))).toBe(0);
  const before = runs.length;
  await expect(
    world.finish(world.sleep(600).then(() => jobs.withJobLock('job', () => {}, { wait: 1 }))),
  ).rejects.toThrow('running');
  await world.advance(4000);
  expect(runs.length).toBeGreaterThan(before + 3);
});

test('a job that catches up all its ticks loses none to withJobLock', async () => {
  const { world, join, ticks } = fleet({ every: '1s', catchUp: { within: '1m', all: true } });
  const { jobs } = await join('a');
  await world.finish(jobs.withJobLock('job', () => world.sleep(4200)));
  await world.advance(2000);
  expect(ticks()).toEqual([1, 2, 3, 4, 5, 6]);
});

test('the catchUp window begins at the start that jitter has delayed', async () => {
  const { world, join, runs } = fleet({ every: '1m', jitter: '50s', catchUp: '3s' });
  const first = await join('first');
  await world.advance(115_000);
  const delay = runs[0].at - 60;
  expect(delay).toBeGreaterThan(3);
  await world.finish(first.terminate());
  await world.advance(START + (122 + delay) * 1000 - world.clock.wall());
  await join('second');
  await world.advance(0);
  expect(runs.map(({ tick }) => tick)).toEqual([60, 120]);
});
