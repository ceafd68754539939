import { describe, expect, test } from '@jest/globals';
import { fleet, second, START } from '../../../../../test/support/simulated-fleet.js';

/** A job of every minute that takes `count` steps of a second, and saves a checkpoint after each. */
function steppedJob(count, settings = {}) {
  const steps = [];
  const body = async ({ resumeFrom = 0, checkpoint, progress }, world) => {
    for (let step = resumeFrom + 1; step <= count; step++) {
      await world.sleep(1000);
      steps.push(step);
      progress(step, count);
      await checkpoint(step);
    }
  };
  const all = Array.from({ length: count }, (_, index) => index + 1);
  return { ...fleet({ every: '1m', ttl: '30s', body, ...settings }), steps, all };
}

const whenAborted = (signal) => new Promise((resolve) => signal.addEventListener('abort', resolve));
const never = () => new Promise(() => {});
const stopOnce = ({ attempt, stopping }) =>
  attempt === 1 && whenAborted(stopping).then(() => stopping.throwIfAborted());
const attempts = (runs) => runs.map(({ by, tick, attempt }) => `${by} ${tick}/${attempt}`);

describe('a shutdown', () => {
  test('hands a run over at once, and replacing every instance in turn spends no retry and no crash rerun', async () => {
    const { world, join, runs, steps, all } = steppedJob(12, { onCrash: 'rerun', retries: 1 });
    let holder = await join('first');
    await world.advance(60_000);
    for (const name of ['second', 'third', 'fourth']) {
      const next = await join(name);
      await world.advance(2000);
      await world.finish(holder.terminate());
      await world.advance(500);
      holder = next;
    }
    await world.advance(5000);
    expect(steps).toEqual(all);
    expect(runs.map(({ by, tick, run }) => [by, tick, run.attempt, run.resumeFrom])).toEqual([
      ['first', 60, 1, undefined],
      ['second', 60, 2, 3],
      ['third', 60, 3, 6],
      ['fourth', 60, 4, 9],
    ]);
    expect(await holder.history()).toEqual([...Array(3).fill('handed-over 60'), 'succeeded 60']);
    expect([...holder.said('warn'), ...holder.said('error')]).toEqual([]);
  });

  test('leaves a handed-over run its retry and its crash rerun', async () => {
    const body = async ({ attempt, stopping }) => {
      if (attempt === 1) await whenAborted(stopping).then(() => stopping.throwIfAborted());
      if (attempt === 2) throw new Error('once');
      if (attempt === 3) await never();
    };
    const { world, join, runs } = fleet({ every: '1m', onCrash: 'rerun', retries: 1, body });
    const [a, b] = [await join('a'), await join('b')];
    await world.advance(60_000);
    await world.finish(a.terminate());
    await world.advance(2000);
    const c = await join('c');
    b.kill();
    await world.advance(4000);
    expect(attempts(runs)).toEqual(['a 60/1', 'b 60/2', 'b 60/3', 'c 60/4']);
    expect(await c.history()).toEqual(['handed-over 60', 'failed 60', 'interrupted 60', 'succeeded 60']);
  });

  test('is told to the body at once, while its lease is still good', async () => {
    const { world, join, runs } = fleet({ body: (_, world) => world.sleep(9000) });
    const a = await join('a');
    await world.advance(10_000);
    const [{ run }] = runs;
    expect(run.stopping.aborted).toBe(false);
    void a.terminate();
    await world.clock.advance(0);
    expect(run.stopping.reason).toMatchObject({ code: 'JOB_STOPPING' });
    await world.advance(8000);
    expect(run.signal.aborted).toBe(false);
  });

  test('with nobody else up, the next instance to boot continues, even during a pause', async () => {
    const { world, join, steps, all } = steppedJob(5);
    const a = await join('a');
    await world.advance(61_000);
    await a.jobs.pause('job');
    await world.finish(a.terminate());
    await world.advance(600_000, 10_000);
    const operator = await join('operator', { job: false });
    expect(await operator.status()).toMatchObject({
      instances: [],
      waiting: [{ reason: 'handover', scheduledAt: new Date(START + 60_000), attempt: 2 }],
    });
    await join('b');
    await world.advance(3500);
    expect(steps).toEqual(all);
  });

  test.each([
    ['the reason', (reason) => reason, 'handed-over'],
    [
      'an error caused by it',
      (cause) => new Error('batch', { cause: new Error('fetch', { cause }) }),
      'handed-over',
    ],
    [
      'an AggregateError with it',
      (reason) => new AggregateError([new Error('other'), reason]),
      'handed-over',
    ],
    ['an unrelated error', () => new Error('unrelated'), 'failed'],
  ])('a body that throws %s ends as %s', async (_, wrap, outcome) => {
    const body = async ({ stopping }) => {
      await whenAborted(stopping);
      throw wrap(stopping.reason);
    };
    const { world, join } = fleet({ body });
    const a = await join('a');
    await world.advance(10_000);
    await world.finish(a.terminate());
    expect(await (await join('operator', { job: false })).history()).toEqual([`${outcome} 10`]);
  });

  test.each([
    ['report', ['a 60/1']],
    ['rerun', ['a 60/1', 'b 60/2', 'c 60/3', 'd 60/4']],
  ])('a body that is cut off again and again, with onCrash %s', async (onCrash, expected) => {
    const { world, join, runs } = fleet({ every: '1m', onCrash, body: never });
    const options = { shutdownTimeout: '2s' };
    let holder = await join('a', { options });
    await world.advance(60_000);
    for (const name of ['b', 'c', 'd']) {
      const next = await join(name, { options });
      await world.finish(holder.terminate());
      await world.advance(3000);
      holder = next;
    }
    expect(attempts(runs)).toEqual(expected);
  });

  test('a handover that the store could not be told of counts as a crash', async () => {
    const { world, join, runs } = fleet({ onCrash: 'rerun', body: stopOnce });
    const [a, b] = [await join('a'), await join('b')];
    await world.advance(10_000);
    a.link.mode = 'down';
    await world.finish(a.terminate());
    await world.advance(4000);
    expect([a.events.at(-1).status, attempts(runs)]).toEqual(['handed-over', ['a 10/1', 'b 10/2']]);
    expect(await b.history()).toEqual(['interrupted 10', 'succeeded 10']);
  });

  test('a handover still goes ahead during a pause after the answer to its claim was lost', async () => {
    const { world, join, runs } = fleet({ body: stopOnce });
    const a = await join('a');
    await world.advance(10_000);
    await a.jobs.pause('job');
    const b = await join('b');
    b.link.losesReplyTo = '"running\\":true';
    await world.finish(a.terminate());
    await world.advance(1000);
    b.link.losesReplyTo = undefined;
    await world.advance(5000);
    expect(runs.map(({ by, at, attempt }) => [by, attempt, at > 12])).toEqual([
      ['a', 1, false],
      ['b', 2, true],
    ]);
  });
});

describe('checkpoints', () => {
  test('a retry, a crash rerun and a rerun by hand resume, and the next tick does not', async () => {
    const body = async ({ attempt, checkpoint }) => {
      await checkpoint({ attempt });
      if (attempt === 2) await never();
      throw new Error('again');
    };
    const { world, join, runs } = fleet({ every: '1m', onCrash: 'rerun', retries: 1, body });
    const a = await join('a');
    await world.advance(62_000);
    const b = await join('b');
    a.kill();
    await world.advance(58_000);
    await b.jobs.rerun('job', START + 60_000);
    await world.advance(250);
    expect(runs.map(({ tick, run }) => [tick, run.resumeFrom?.attempt])).toEqual([
      [60, undefined],
      [60, 1],
      [60, 2],
      [120, undefined],
      [60, 3],
    ]);
  });

  test('a rerun of a tick that succeeded starts from the beginning', async () => {
    const { world, join, steps } = steppedJob(2);
    const a = await join('a');
    await world.advance(63_000);
    await a.jobs.rerun('job', START + 60_000);
    await world.advance(3000);
    expect(steps).toEqual([1, 2, 1, 2]);
  });

  test('a holder that was frozen past its lease stores nothing, and is told', async () => {
    const { world, join, runs } = fleet({ every: '1m', onCrash: 'rerun', retries: 1, body: never });
    const [a] = [await join('a'), await join('b')];
    await world.advance(60_000);
    a.freeze();
    await world.advance(4000);
    await runs[1].run.checkpoint('new');
    await expect(runs[0].run.checkpoint('stale')).rejects.toMatchObject({ code: 'LOCK_LOST' });
    expect(world.data.bodyOf('checkpoints:job')).not.toContain('stale');
  });

  test('one that is held up on the way cannot replace that of the next holder', async () => {
    const { world, join, runs } = fleet({ every: '1m', onCrash: 'rerun', body: never });
    const [a] = [await join('a', { options: { storeTimeout: '1m' } }), await join('b')];
    await world.advance(60_000);
    Object.assign(a.link, { mode: 'slow', delay: () => 5000 });
    const late = runs[0].run.checkpoint('stale').catch(({ code }) => code);
    await world.advance(4000);
    await runs[1].run.checkpoint('new');
    expect(await world.finish(late)).toBe('LOCK_LOST');
    await world.advance(10_000);
    expect(world.data.bodyOf('checkpoints:job')).not.toContain('stale');
  });

  test('that of the last success is restored by an instance that did not write it', async () => {
    const { world, join, runs } = fleet({ body: ({ checkpoint }) => checkpoint('cursor') });
    const a = await join('a');
    await world.advance(10_000);
    await join('b');
    await world.finish(a.terminate());
    world.data.reset();
    await world.advance(10_000);
    expect(runs[1]).toMatchObject({ by: 'b', run: { lastSuccess: { checkpoint: 'cursor' } } });
  });

  test('one that meets a short outage waits for the store', async () => {
    const { world, join, steps, all } = steppedJob(6);
    const a = await join('a');
    await world.advance(61_000);
    a.link.mode = 'down';
    await world.advance(3000);
    a.link.mode = 'ok';
    await world.advance(10_000);
    expect([steps, await a.history()]).toEqual([all, ['succeeded 60']]);
  });

  test('what is not JSON, or too large, is refused with its cause and leaves the last one', async () => {
    const { world, join, runs } = fleet({ body: never });
    const a = await join('a');
    await world.advance(10_000);
    const { checkpoint } = runs[0].run;
    const cycle = {};
    cycle.self = cycle;
    await checkpoint('x'.repeat(65_534));
    await expect(checkpoint('é'.repeat(32_768))).rejects.toThrow('is 65538 bytes, and the limit is 65536');
    await expect(checkpoint(undefined)).rejects.toThrow('is not JSON: it is undefined');
    await expect(checkpoint(1n)).rejects.toThrow(/is not JSON.*BigInt/);
    await expect(checkpoint(cycle)).rejects.toThrow(/is not JSON.*circular/);
    expect(world.data.bodyOf('checkpoints:job')).toContain('xxx');
    expect(a.said('error')).toEqual([expect.stringContaining('65538 bytes')]);
  });

  test('of ticks that keep failing do not pile up', async () => {
    const body = ({ checkpoint }) => checkpoint('halfway').then(() => Promise.reject(new Error('always')));
    const { world, join } = fleet({ body });
    await join('a');
    await world.advance(200_000, 5000);
    expect(JSON.parse(world.data.bodyOf('checkpoints:job')).unfinished).toHaveLength(6);
  });
});

test('lastSuccess passes over failures and missed ticks, and never goes back', async () => {
  const body = async ({ scheduledAt, attempt, checkpoint }) => {
    await checkpoint(`cursor ${second(scheduledAt)}`);
    if (second(scheduledAt) === 20 && attempt === 1) throw new Error('once');
  };
  const { world, join, runs } = fleet({ body });
  const a = await join('a');
  await world.advance(20_000);
  await world.finish(a.terminate());
  await world.advance(25_000);
  const b = await join('b');
  await world.advance(5000);
  await b.jobs.rerun('job', START + 20_000);
  await world.advance(10_000);
  const seen = runs.map(({ tick, run: { lastSuccess } }) => [
    tick,
    lastSuccess && second(lastSuccess.scheduledAt),
    lastSuccess?.checkpoint,
  ]);
  expect(seen).toEqual([
    [10, undefined, undefined],
    [20, 10, 'cursor 10'],
    [50, 10, 'cursor 10'],
    [20, 50, 'cursor 50'],
    [60, 50, 'cursor 50'],
  ]);
});

test('progress shows on another instance within seconds, however often it is called, and ends with the run', async () => {
  const { world, join, runs } = fleet({ every: '1m', ttl: '1m', body: (_, world) => world.sleep(5000) });
  const [a, operator] = [await join('a'), await join('operator', { job: false })];
  await world.advance(60_000);
  a.link.calls = [];
  for (let done = 1; done <= 10_000; done++) runs[0].run.progress(done, '20000');
  await world.advance(1500);
  expect(a.link.calls.filter((call) => call.includes('job:job'))).toHaveLength(1);
  expect(await operator.status()).toMatchObject({ holder: 'a', progress: { done: 10_000, total: 20_000 } });
  expect(() => runs[0].run.progress('half')).toThrow('done of progress must be a number');
  await world.advance(4000);
  expect((await operator.status()).progress).toBeUndefined();
});

describe('cancel', () => {
  test('reaches the holder at once whatever the TTL, keeps the job locked until the body ends, and is final', async () => {
    const body = async ({ signal }, world) => {
      await whenAborted(signal);
      await world.sleep(12_000);
      signal.throwIfAborted();
    };
    const { world, join, runs } = fleet({ ttl: '1h', retries: 3, onCrash: 'rerun', body });
    await Promise.all([join('a'), join('b')]);
    const operator = await join('operator', { job: false });
    await world.advance(10_000);
    await operator.jobs.trigger('job');
    await operator.jobs.cancel('job');
    await world.advance(500);
    expect(runs[0].run.signal.reason).toMatchObject({ code: 'JOB_CANCELLED' });
    expect(await operator.status()).toMatchObject({ holder: runs[0].by, waiting: [] });
    await world.advance(18_000);
    expect(await operator.history()).toEqual(['cancelled 10', 'overlap 20']);
    expect(runs).toHaveLength(1);
  });

  test('keeps renewing the lease of a body that takes many TTLs to stop', async () => {
    const { world, join, runs } = fleet({ body: (_, world) => world.sleep(15_000) });
    const [a] = [await join('a'), await join('b')];
    await world.advance(10_000);
    await a.jobs.cancel('job');
    await world.advance(16_000);
    expect([runs.length, await a.history()]).toEqual([1, ['cancelled 10', 'overlap 20']]);
  });

  test('drops a retry that waits, and says so in the history', async () => {
    const retries = { times: 1, backoff: '5s' };
    const { world, join, runs } = fleet({ retries, body: () => Promise.reject(new Error('once')) });
    const a = await join('a');
    await world.advance(11_000);
    expect((await a.status()).waiting).toEqual([
      {
        reason: 'retry',
        scheduledAt: new Date(START + 10_000),
        attempt: 2,
        notBefore: new Date(START + 15_000),
      },
    ]);
    await a.jobs.cancel('job');
    await world.advance(7000);
    expect([runs.length, await a.history()]).toEqual([1, ['failed 10', 'cancelled 10']]);
  });

  test('of a holder that then dies causes no crash rerun', async () => {
    const { world, join, runs } = fleet({ onCrash: 'rerun', body: never });
    const [a, b] = [await join('a'), await join('b')];
    await world.advance(10_000);
    a.kill();
    await b.jobs.cancel('job');
    await world.advance(8000);
    expect(runs).toHaveLength(1);
  });

  test('of an idle job leaves its next run alone', async () => {
    const { world, join } = fleet();
    const a = await join('a');
    await world.advance(10_000);
    await a.jobs.cancel('job');
    await world.advance(10_000);
    expect(await a.history()).toEqual(['succeeded 10', 'succeeded 20']);
  });
});

describe('a store that is away at a shutdown', () => {
  async function stopDuringOutage(body) {
    const { world, join, runs } = fleet({ every: '1m', ttl: '10s', onCrash: 'rerun', body });
    const leaving = await join('leaving');
    await world.advance(60_000);
    leaving.link.mode = 'down';
    return { world, join, runs, leaving, closed: leaving.terminate() };
  }

  test.each([
    ['a handover', stopOnce, ['handed-over 60', 'succeeded 60']],
    ['a success', ({ stopping }) => whenAborted(stopping), ['succeeded 60']],
  ])('is waited for, so that %s is not taken for a crash', async (_, body, expected) => {
    const { world, join, leaving, closed } = await stopDuringOutage(body);
    const staying = await join('staying');
    await world.advance(1000);
    leaving.link.mode = 'ok';
    await world.finish(closed, 1000);
    await world.advance(15_000);
    expect(await staying.history()).toEqual(expected);
  });

  test('is waited for no longer than the TTL, and the log names the job', async () => {
    const { world, leaving, closed } = await stopDuringOutage(stopOnce);
    await world.finish(closed, 10_200);
    expect(leaving.said('error').at(-1)).toMatch('The end of job "job" could not be recorded');
  });
});

test('a run that ignores cancel and then times out is still cancelled', async () => {
  const { world, join } = fleet({ every: '1m', timeout: '5s', retries: 1, body: () => world.sleep(8000) });
  const a = await join('a');
  await world.advance(61_000);
  await a.jobs.cancel('job');
  await world.advance(15_000);
  expect(await a.history()).toEqual(['cancelled 60']);
});
