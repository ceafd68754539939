import assert from 'node:assert/strict';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Cases, until } from './rig.js';

/** The lock features, through the public services. */
export const lockCases: Cases = {
  async '50 concurrent tryAcquire calls give one holder'(rig) {
    const { locks } = await rig.boot('a');
    const handles = (
      await Promise.all(Array.from({ length: 50 }, () => locks.tryAcquire('crowded', '5s')))
    ).filter((handle) => handle !== null);
    assert.equal(handles.length, 1);
    assert.equal(await handles[0].release(), true);
  },

  async 'any text is a key'(rig) {
    const [a, b] = await rig.fleet(2);
    const keys = [
      '{}',
      '{x}',
      '}{',
      'a b',
      'A B',
      'x\r\ny',
      `'); DROP TABLE locks; --`,
      ']] return 1 --',
      '*',
      '%',
      '\\',
      '"',
      'NULL',
      '🔒',
      'é'.repeat(512),
    ];
    const handles = await Promise.all(keys.map((key) => a.locks.acquire(key, '5s')));
    assert.deepEqual(
      await Promise.all(keys.map((key) => b.locks.tryAcquire(key, '5s'))),
      keys.map(() => null),
    );
    assert.deepEqual(
      (await b.locks.list()).map(({ key }) => key).filter((key) => keys.includes(key)),
      keys.toSorted(),
    );
    assert.deepEqual(
      await Promise.all(handles.map((handle) => handle.release())),
      keys.map(() => true),
    );
  },

  async 'a lock is renewed past its TTL, and a long wait ends in a full lease'(rig) {
    const [a, b] = await rig.fleet(2);
    const first = await a.locks.acquire('renewed', 2000);
    const waiting = b.locks.acquire('renewed', 2000, { renew: false });
    await sleep(2500);
    first.assertHeld();
    assert.equal(await first.release(), true);
    const second = await waiting;
    assert.ok(second.fencingToken > first.fencingToken);
    await sleep(200);
    assert.equal(await second.release(), true);
  },

  async "release after expiry is false and leaves the next holder's lock alone"(rig) {
    const [a, b] = await rig.fleet(2);
    const first = await a.locks.acquire('lapsed', 300, { renew: false });
    const second = await b.locks.acquire('lapsed', '5s');
    assert.throws(() => first.assertHeld(), { code: 'LOCK_LOST' });
    assert.equal(await first.release(), false);
    assert.equal(await second.release(), true);
  },

  async 'a holder whose lock is taken away is told, and fenced off'(rig) {
    const [a, b] = await rig.fleet(2);
    const first = await a.locks.acquire('seized', '1500ms');
    const aborted = once(first.signal, 'abort');
    assert.equal(await b.locks.forceRelease('seized'), 1);
    assert.ok((await b.locks.acquire('seized', '5s')).fencingToken > first.fencingToken);
    await aborted;
    assert.equal(first.signal.reason.reason, 'taken');
  },

  async 'waiters are served in order of arrival, past one that gave up'(rig) {
    const fleet = await rig.fleet(3);
    // Arrival is by each instance's estimate of the store's clock, and the reading during a busy boot can be poor.
    for (const { locks } of [...fleet, ...fleet]) await locks.ping();
    const holder = await fleet[0].locks.acquire('fair', '5s');
    const quitter = assert.rejects(fleet[1].locks.acquire('fair', '5s', { wait: 100 }), {
      code: 'LOCK_TIMEOUT',
      holder: 'instance-0',
    });
    const order: number[] = [];
    const waits = [];
    for (let index = 0; index < 9; index++) {
      await sleep(150);
      waits.push(fleet[index % 3].locks.withLock('fair', '5s', () => sleep(20, order.push(index))));
    }
    await sleep(60);
    await Promise.all([quitter, holder.release(), ...waits]);
    assert.deepEqual(order, [0, 1, 2, 3, 4, 5, 6, 7, 8]);
  },

  async 'a semaphore admits its limit and no more'(rig) {
    const fleet = await rig.fleet(3);
    const tried = await Promise.all(
      Array.from({ length: 20 }, () => fleet[0].locks.tryAcquire('pool', '5s', { limit: 4 })),
    );
    assert.equal(tried.filter(Boolean).length, 4);
    await Promise.all(tried.map(async (handle) => handle?.release()));
    let [inside, most] = [0, 0];
    const visit = async () => {
      most = Math.max(most, ++inside);
      await sleep(100);
      inside--;
    };
    await Promise.all(
      Array.from({ length: 24 }, (_, index) =>
        fleet[index % 3].locks.withLock('pool', '5s', visit, { limit: 4 }),
      ),
    );
    assert.equal(most, 4);
  },

  async 'several keys are taken all or none, in any order without deadlock'(rig) {
    const fleet = await rig.fleet(3);
    const blocker = await fleet[0].locks.acquire('k2', '5s');
    assert.equal(await fleet[1].locks.tryAcquire(['k1', 'k2', 'k3'], '5s'), null);
    assert.equal(await (await fleet[2].locks.tryAcquire(['k1', 'k3'], '5s'))?.release(), true);
    await blocker.release();

    const busy = new Set<string>();
    const tokens = new Map<string, number>();
    const orders = [
      ['k1', 'k2', 'k3'],
      ['k3', 'k2'],
      ['k3', 'k1'],
      ['k2', 'k1'],
    ];
    await Promise.all(
      Array.from({ length: 24 }, (_, index) => {
        const keys = orders[index % 4];
        return fleet[index % 3].locks.withLock(keys, '5s', async ({ fencingToken }) => {
          for (const key of keys) {
            assert.ok(!busy.has(key) && fencingToken > (tokens.get(key) ?? 0));
            busy.add(key);
            tokens.set(key, fencingToken);
          }
          await sleep(2);
          for (const key of keys) busy.delete(key);
        });
      }),
    );
  },

  async 'a nested withLock re-enters, while other callers wait'(rig) {
    const [a, b] = await rig.fleet(2);
    const result = await a.locks.withLock('nested', '5s', (outer) =>
      a.locks.withLock('nested', '5s', async (inner) => [
        inner.fencingToken === outer.fencingToken,
        await b.locks.tryAcquire('nested', '5s'),
      ]),
    );
    assert.deepEqual(result, [true, null]);
    assert.ok(await b.locks.tryAcquire('nested', '5s'));
  },

  async 'there is one leader, and another after it shuts down'(rig) {
    const fleet = await rig.fleet(3);
    const log: string[] = [];
    const elections = fleet.map(({ leaders }, index) =>
      leaders.elect('leader', '30s', {
        onLeadershipAcquired: () => log.push(`+${index}`),
        onLeadershipLost: () => log.push(`-${index}`),
      }),
    );
    await until('there is a leader', () => log.length === 1);
    await sleep(300);
    const first = elections.findIndex(({ isLeader }) => isLeader);
    await fleet[first].app.close();
    await until('there is a new leader', () => log.length === 3);
    assert.deepEqual(log, [`+${first}`, `-${first}`, `+${elections.findIndex(({ isLeader }) => isLeader)}`]);
  },
};
