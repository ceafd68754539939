import { describe, expect, test } from '@jest/globals';
import { Controller, Get, Module, Param, Scope, SetMetadata } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { getEventListeners } from 'node:events';
import { inspect } from 'node:util';
import { boot, gate, later } from '../../../../test/support/fixtures.js';
import { World } from '../../../../test/support/simulation.js';
import { until } from '../../../../test/support/until.js';
import { currentLock, LeaderElection, LeaderElectionService, LockModule, WithLock } from '../index.js';
import { LockTester, LockTestingModule } from '../testing/index.js';

async function start(providers = []) {
  const booted = await boot(undefined, { imports: [LockTestingModule.forRoot()], providers });
  return { ...booted, tester: booted.app.get(LockTester) };
}

describe('locks', () => {
  test('await using releases, and a handle shows nothing of the connection', async () => {
    const { locks } = await start();
    {
      await using lock = await locks.acquire('key', '1s');
      expect(inspect(lock, { depth: 9 })).toMatch(/^Lease {[^{]*}$/);
      expect(await locks.tryAcquire('key', '1s')).toBeNull();
    }
    expect(await locks.list()).toEqual([]);
  });

  test('maxHold aborts a forgotten lock and leaves it to expire', async () => {
    const { locks, tester } = await start();
    const lock = await locks.acquire('key', '30s');
    await tester.advance('59m');
    lock.assertHeld();
    await tester.advance('1m');
    expect(lock.signal.reason).toMatchObject({ code: 'LOCK_LOST', reason: 'max-hold' });
    expect(await locks.tryAcquire('key', '1s')).toBeNull();
    await tester.advance('30s');
    expect(await locks.tryAcquire('key', '1s')).not.toBeNull();
  });

  test('extend lengthens a fixed lease, and throws once it is lost', async () => {
    const { locks, tester } = await start();
    const lock = await locks.acquire('key', '10s', { renew: false });
    await lock.extend('2h');
    await tester.advance('90m');
    lock.assertHeld();
    await tester.advance('30m');
    await expect(lock.extend('1s')).rejects.toMatchObject({ reason: 'expired' });
  });

  test('extend past the default maxHold keeps the lock, and past one that was given is refused', async () => {
    const { locks, tester } = await start();
    const [free, bounded] = [
      await locks.acquire('free', '10m'),
      await locks.acquire('bounded', '10m', { maxHold: '1h' }),
    ];
    await free.extend('3h');
    await expect(bounded.extend('3h')).rejects.toThrow('maxHold');
    await tester.advance('179m');
    free.assertHeld();
    expect(await locks.tryAcquire('bounded', '1s')).not.toBeNull();
  });

  test.each([{ renew: false }, { maxHold: 200 }])(
    'several keys with %p are granted after a wait longer than that, each for its whole time',
    async (terms) => {
      const { locks, tester } = await start();
      const release = await tester.holdLock('b');
      const waiting = locks.acquire(['a', 'b'], 200, terms);
      await tester.advance(430);
      await release();
      const lock = await waiting;
      await tester.advance(190);
      lock.assertHeld();
      await tester.advance(300);
      expect([lock.signal.aborted, await locks.list()]).toEqual([true, []]);
    },
  );

  test('a caller for several keys that loses one while it waits starts again', async () => {
    const { locks, tester } = await start();
    const release = await tester.holdLock('b');
    const waiting = locks.acquire(['a', 'b'], '5s');
    await tester.advance(100);
    await tester.loseLease('a');
    await release();
    (await waiting).assertHeld();
    expect(await locks.list()).toHaveLength(2);
  });

  test('a nested call behind a sibling honours its wait and its signal, and leaves the others their turns', async () => {
    const { locks, tester } = await start();
    const [sibling, stop] = [gate(), new AbortController()];
    const nested = (options, body = () => 'ran') =>
      locks.withLock('key', '5s', body, options).catch((error) => error.code ?? error);
    const ended = [];
    const outer = locks.withLock('key', '5s', () => {
      const calls = [
        nested({}, () => sibling.opened),
        nested({ wait: 100 }),
        nested({ signal: stop.signal }),
      ];
      calls.push(nested({ signal: AbortSignal.abort('before') }), nested());
      return Promise.all(calls.map(async (call) => ended.push(await call)));
    });
    await tester.advance('20s');
    stop.abort('meanwhile');
    await tester.advance(1);
    sibling.open('first');
    await outer;
    expect([ended, await locks.list()]).toEqual([
      ['before', 'LOCK_TIMEOUT', 'meanwhile', 'first', 'ran'],
      [],
    ]);
  });

  test('200 waiters share one listener on their signal, and leave none', async () => {
    const { locks, tester } = await start();
    await Promise.all(['a', 'b'].map((key) => tester.holdLock(key)));
    const stop = new AbortController();
    const waits = Promise.allSettled(
      Array.from({ length: 200 }, (_, index) =>
        locks.acquire('ab'[index % 2], '1s', { signal: stop.signal }),
      ),
    );
    await tester.advance(1);
    expect(getEventListeners(stop.signal, 'abort')).toHaveLength(1);
    stop.abort('enough');
    expect(new Set((await waits).map(({ reason }) => reason))).toEqual(new Set(['enough']));
    expect(getEventListeners(stop.signal, 'abort')).toEqual([]);
  });

  test('a caller that may wait sits out a grace period, and one that may not is told of it', async () => {
    const world = new World();
    const { locks } = await boot(world.instance('a').options);
    world.data.reset();
    await expect(locks.tryAcquire('key', '5s')).rejects.toMatchObject({ reason: 'recovering' });
    const waits = [
      locks.acquire('a', '5s', { wait: 100 }),
      locks.acquire('b', '5s'),
      locks.acquire(['c', 'd'], '5s'),
    ];
    expect(await world.finish(Promise.allSettled(waits))).toMatchObject([
      { reason: { reason: 'recovering' } },
      { value: { guarded: true } },
      { value: { guarded: true } },
    ]);
  });

  test('a shorter extend in the same turn does not undercut a longer one', async () => {
    const { locks, tester } = await start();
    const lock = await locks.acquire('key', '10s', { renew: false });
    await Promise.all([lock.extend('1h'), lock.extend('5s')]);
    await tester.advance('30m');
    lock.assertHeld();
    expect(await locks.tryAcquire('key', '1s')).toBeNull();
  });

  test('a nested call for more keys is told when the outer key is lost', async () => {
    const { locks, tester } = await start();
    const inner = (lock) => tester.loseLease('a').then(() => lock === currentLock() && lock.signal.reason);
    expect(await locks.withLock('a', '1s', () => locks.withLock(['a', 'b'], '1s', inner))).toMatchObject({
      key: 'a',
    });
  });

  test('a wait ends with its signal or its time, and says which', async () => {
    const { locks, tester } = await start();
    const release = await tester.holdLock('key');
    const causes = [];
    locks.events.subscribe((event) => causes.push(event.cause ?? event.type));
    const controller = new AbortController();
    const waits = Promise.allSettled([
      locks.acquire('key', '1s', { signal: controller.signal }),
      locks.acquire('key', '1s'),
      locks.acquire('key', '1s', { wait: '1m' }),
    ]);
    await tester.advance('1s');
    controller.abort('enough');
    await tester.advance('10s');
    await release();
    expect(await waits).toMatchObject([
      { reason: 'enough' },
      { reason: { code: 'LOCK_TIMEOUT', holder: 'another-instance' } },
      { value: { key: 'key' } },
    ]);
    expect(causes).toEqual(['aborted', 'timeout', 'acquired']);
  });

  test('a store that is down is never "held", and onStoreDown: run goes ahead unguarded', async () => {
    const { locks, tester } = await start();
    await tester.holdLock('key');
    const waiting = expect(locks.acquire('key', '1s')).rejects.toMatchObject({
      code: 'LOCK_STORE_UNAVAILABLE',
    });
    await tester.advance('1s');
    await tester.storeDown();
    await expect(locks.tryAcquire('key', '1s')).rejects.toMatchObject({
      code: 'LOCK_STORE_UNAVAILABLE',
      reason: 'unreachable',
    });
    const lock = await locks.tryAcquire('key', '1s', { onStoreDown: 'run' });
    await tester.advance('10s');
    await waiting;
    expect(lock).toMatchObject({ guarded: false, fencingToken: 0, signal: { aborted: false } });
    expect(await lock.release()).toBe(true);
  });

  test('the first call after a boot on an empty store is granted, although a heartbeat was slow', async () => {
    const world = new World();
    world.data.reset();
    const { link, options } = world.instance('a');
    const first = boot(options).then(({ locks }) => locks.withLock('key', '5s', () => 'ran').catch(String));
    await until(() => world.clock.timers.size);
    await world.advance(100);
    Object.assign(link, { mode: 'slow', delay: () => 40 });
    await world.advance(5000, 10);
    link.mode = 'ok';
    await world.advance(100);
    expect(await first).toBe('ran');
  });

  test('a call that goes ahead after the app has closed leaves no timer to keep the process alive', async () => {
    const world = new World();
    const { link, options } = world.instance('a');
    const [{ app, locks }] = await Promise.all([boot(options), world.advance(1000)]);
    link.mode = 'lose-request';
    const late = locks.withLock('key', '1m', () => 'ran', { onStoreDown: 'run' });
    await Promise.all([app.close(), world.advance(10_000)]);
    expect([await late, world.clock.timers.size]).toEqual(['ran', 0]);
  });

  test('leases share timers, so a listener for an expiry runs outside the withLock that set the timer', async () => {
    const { locks } = await boot({ url: 'memory:' });
    const seen = gate();
    const bystander = locks.withLock('bystander', '1m', async () => {
      const lost = await locks.acquire('lost', 50, { renew: false });
      lost.signal.addEventListener('abort', () => seen.open(currentLock()));
      return seen.opened;
    });
    expect(await bystander).toBeUndefined();
  });

  test('losing one of several keys aborts the handle', async () => {
    const { locks, tester } = await start();
    const lock = await locks.acquire(['b', 'a', 'b'], '3s');
    await locks.forceRelease('b');
    await tester.advance('1s');
    expect(lock.signal.reason.reason).toBe('taken');
    expect(await lock.release()).toBe(false);
    expect(await locks.list()).toEqual([]);
  });

  test.each([
    ['', '1s', {}, 'key must be'],
    ['k'.repeat(513), '1s', {}, '513 characters'],
    ['a\0', '1s', {}, 'without NUL'],
    ['\ud800', '1s', {}, 'well-formed'],
    [undefined, '1s', {}, 'not undefined'],
    [[], '1s', {}, '1 to 1000 keys'],
    ['key', 'soon', {}, 'ttl must be'],
    ['key', '1s', { limit: 1.5 }, 'limit must be'],
    ['key', '1s', { timeout: 5 }, 'timeout is not a known option'],
  ])('wrong arguments %# are refused before any I/O', async (key, ttl, options, message) => {
    const { locks, tester } = await start();
    await tester.storeDown();
    await expect(locks.tryAcquire(key, ttl, options)).rejects.toMatchObject({
      code: 'LOCK_CONFIG',
      message: expect.stringContaining(message),
    });
  });

  test('with no store named, a test app says once that it uses memory', async () => {
    const { locks, said } = await boot(undefined, { imports: [LockModule, LockModule.forRoot()] });
    expect(locks.status()).toMatchObject({ store: 'memory', state: 'up' });
    expect(said('log').filter((line) => line.includes('LOCK_URL is not set'))).toHaveLength(1);
  });
});

describe('on a link with a round trip of 20 ms', () => {
  async function far() {
    const world = new World();
    const { link, options } = world.instance('a');
    const { locks } = await boot(options);
    Object.assign(link, { mode: 'slow', delay: () => 10 });
    const timed = async (work) => {
      const began = world.clock.monotonic();
      const [took] = await Promise.all([
        work.then(() => world.clock.monotonic() - began),
        world.advance(200),
      ]);
      return took;
    };
    later({ stop: () => Object.assign(link, { mode: 'ok' }) && world.advance(100) });
    return { world, link, locks, timed };
  }

  test('several free keys are taken in one', async () => {
    const { locks, timed } = await far();
    expect(await timed(locks.acquire(['a', 'b', 'c'], '5s'))).toBe(20);
  });

  test('a lock passes between two waiters of one process in one', async () => {
    const { world, locks, timed } = await far();
    const holder = locks.acquire('key', '5s');
    const [first, second] = [locks.acquire('key', '5s'), locks.acquire('key', '5s')];
    await world.advance(100);
    await timed((await holder).release());
    void (await first).release();
    expect(await timed(second)).toBe(20);
  });

  test('a waiter does not lose its place to a later one of its own process', async () => {
    const { world, locks, timed } = await far();
    const holder = locks.acquire('key', '5s');
    await timed(holder);
    const order = [];
    const waits = [];
    // The second's first try is still under way when the third finds the queue that the first has opened.
    for (const name of ['first', 'second', 'third']) {
      waits.push(locks.withLock('key', '5s', () => order.push(name)));
      await world.advance(12);
    }
    await world.advance(50);
    void (await holder).release();
    await timed(Promise.all(waits));
    expect(order).toEqual(['first', 'second', 'third']);
  });

  test('a waiter does not lose its place to a later one while its first refusal is under way', async () => {
    const { world, locks, timed } = await far();
    const near = await boot(world.instance('near').options);
    const holder = near.locks.acquire('key', '5s');
    await timed(holder);
    const order = [];
    const waits = [locks.withLock('key', '5s', () => order.push('first'))];
    await world.advance(5);
    waits.push(near.locks.withLock('key', '5s', () => order.push('second')));
    await world.advance(100);
    void (await holder).release();
    await timed(Promise.all(waits));
    expect(order).toEqual(['first', 'second']);
  });
});

describe('@WithLock', () => {
  class Accounts {
    inside = 0;
    most = 0;

    @SetMetadata('above', 1)
    @WithLock((id: number) => `account:${id}`, '5s')
    @SetMetadata('below', 2)
    async locked(_id, work) {
      return work(this);
    }

    exclusive(id, pause = new Promise(setImmediate)) {
      return this.locked(id, async () => {
        this.most = Math.max(this.most, ++this.inside);
        await pause;
        this.inside--;
      });
    }
  }

  test.each([
    [Accounts],
    [{ provide: Accounts, useFactory: () => new Accounts() }],
    [{ provide: Accounts, useClass: Accounts, scope: Scope.REQUEST }],
  ])('keeps this, arguments, result, error and metadata on provider %#', async (provider) => {
    const { app, locks } = await start([provider]);
    const accounts = await app.resolve(Accounts);
    expect(await accounts.locked(7, (self) => [self === accounts, currentLock().key])).toEqual([
      true,
      'account:7',
    ]);
    const error = new Error('broken');
    await expect(accounts.locked(7, () => Promise.reject(error))).rejects.toBe(error);
    expect(['above', 'below'].map((key) => Reflect.getMetadata(key, accounts.locked))).toEqual([1, 2]);
    expect(await locks.list()).toEqual([]);
  });

  test('nested calls re-enter, one at a time', async () => {
    const { app, locks } = await start([Accounts]);
    const accounts = app.get(Accounts);
    const nested = () =>
      accounts.locked(1, () =>
        accounts.locked(2, () => Promise.all([accounts.exclusive(1), accounts.exclusive(1)])),
      );
    await Promise.all([nested(), nested(), accounts.exclusive(1)]);
    expect(accounts.most).toBe(1);
    expect(
      await locks.withLock('a', '1s', () =>
        locks.withLock(['a', 'b'], '1s', async () => (await locks.list()).length),
      ),
    ).toBe(2);
    expect(await locks.list()).toEqual([]);
  });

  test('work that outlives the outer call still excludes others', async () => {
    const { app, locks, tester } = await start([Accounts]);
    const accounts = app.get(Accounts);
    const [begun, afterwards] = [gate(), gate()];
    const left = [];
    await accounts.locked(
      1,
      () =>
        void left.push(
          accounts.exclusive(1, begun.opened),
          afterwards.opened.then(() => accounts.exclusive(1)),
        ),
    );
    expect(await locks.tryAcquire('account:1', '1s')).toBeNull();
    afterwards.open();
    await tester.advance('1s');
    begun.open();
    await Promise.all(left);
    expect(accounts.most).toBe(1);
  });

  test('an HTTP handler answers 409 when busy and 503 when the store is down', async () => {
    @Controller()
    class Orders {
      @Get(':id')
      @WithLock((id: string) => `order:${id}`, '5s', { wait: 1 })
      async get(@Param('id') id) {
        return id;
      }
    }
    @Module({ imports: [LockTestingModule.forRoot()], controllers: [Orders] })
    class AppModule {}
    const app = later(await NestFactory.create(AppModule, { logger: false }));
    await app.listen(0, '127.0.0.1');
    const tester = app.get(LockTester);
    const get = async (id) => {
      let response;
      void fetch(`${await app.getUrl()}/${id}`).then(
        async (reply) => (response = `${reply.status} ${await reply.text()}`),
      );
      while (!response) await tester.advance(1);
      return response;
    };
    await tester.holdLock('order:2');
    expect(await get(1)).toBe('200 1');
    expect(await get('a%00b')).toMatch(/^400 .*lock key/);
    expect(await get(2)).toBe(
      '409 {"statusCode":409,"code":"LOCK_TIMEOUT","message":"The resource is busy"}',
    );
    await tester.storeDown();
    expect(await get(1)).toMatch(/^503 .*LOCK_STORE_UNAVAILABLE/);
  });
});

test('a leader is told when it gains and loses the lead, and stands again', async () => {
  const log = [];
  @LeaderElection('relay', '10s')
  class Relay {
    onLeadershipAcquired({ signal }) {
      log.push('acquired');
      signal.addEventListener('abort', () => log.push('aborted'));
    }
    onLeadershipLost({ reason }) {
      log.push(reason);
    }
  }
  const { app, tester } = await start([Relay]);
  await tester.advance('2h');
  await tester.loseLease('relay');
  await tester.advance('1s');
  await app.close();
  expect(log).toEqual(['acquired', 'aborted', 'taken', 'acquired', 'aborted', 'released']);
});

test('a leader can await its own resignation', async () => {
  const { app, locks, tester } = await start();
  const done = gate();
  const election = app
    .get(LeaderElectionService)
    .elect('relay', '10s', { onLeadershipAcquired: () => election.resign().then(done.open) });
  await done.opened;
  await tester.advance(1);
  expect([election.isLeader, await locks.list()]).toEqual([false, []]);
});

test('a leader elected inside withLock waits for that lock like anyone else', async () => {
  const { app, locks, tester } = await start();
  const order = [];
  await locks.withLock('setup', '10s', async () => {
    const onLeadershipAcquired = () => locks.withLock('setup', '10s', () => order.push('leader'));
    app.get(LeaderElectionService).elect('relay', '10s', { onLeadershipAcquired });
    await tester.advance('1s');
    order.push('caller');
  });
  await tester.advance('1s');
  expect(order).toEqual(['caller', 'leader']);
});

test.each([
  ['request-scoped', { scope: Scope.REQUEST }],
  ['transient', { scope: Scope.TRANSIENT }],
])('@LeaderElection on a %s provider fails the boot', async (_, scope) => {
  @LeaderElection('relay', '10s')
  class Relay {
    onLeadershipAcquired() {}
  }
  await expect(start([{ provide: Relay, useClass: Relay, ...scope }])).rejects.toThrow(
    /Relay has @LeaderElection.*singleton/,
  );
});
