import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Answers, type LockStore, MIN_GRACE, type Refusal } from '../../stores/lock-store.js';
import { type Cases, until } from './rig.js';

const GRACE = { grace: MIN_GRACE };
const TTL = 20_000;

/** The answer to one request, or the error, however the store gives that. */
const only = <T>(call: () => Answers<T>) =>
  (async () => (await call())[0])().catch((error: unknown) => error);

const acquire = (store: LockStore, key: string, owner: string) =>
  only(() => store.acquire([{ key, owner, ttl: TTL }]));

async function create(
  store: LockStore,
  key: string,
  { restoring }: { restoring: boolean },
): Promise<boolean> {
  const answer = await only(() =>
    store.swap([{ key, expected: null, next: 'body', log: [], keep: 1 }], restoring),
  );
  return (answer as { swapped?: boolean }).swapped === true;
}

async function beginEpoch(store: LockStore) {
  const before = await store.heartbeat(GRACE);
  const after = await store.heartbeat({ ...GRACE, forceNewEpoch: true });
  assert.notEqual(after.epoch, before.epoch, 'forceNewEpoch began no new epoch');
  return after;
}

const graceIsOver = (store: LockStore) =>
  until('the grace period is over', async () => (await store.heartbeat(GRACE)).grace <= 0);

/** What keeps a store safe when it loses data. Each case has the store to itself. */
export const recoveryCases: Cases = {
  async 'reset: a new epoch grants nothing during its grace period, and takes only what is restored'(rig) {
    const store = await rig.store();
    const { grace } = await beginEpoch(store);
    assert.ok(grace > MIN_GRACE / 2, `a grace period of ${grace} ms`);
    assert.notEqual(typeof (await acquire(store, 'in-grace', 'a')), 'number', 'a lease was granted');
    assert.equal(await create(store, 'in-grace', { restoring: false }), false, 'a record was written');
    assert.equal(await create(store, 'in-grace', { restoring: true }), true, 'a record was not restored');
    await graceIsOver(store);
    assert.equal(typeof (await acquire(store, 'in-grace', 'a')), 'number');
  },

  async 'grace: it goes on while a client is restoring'(rig) {
    const store = await rig.store();
    await beginEpoch(store);
    for (const end = Date.now() + 1.5 * MIN_GRACE; Date.now() < end; await sleep(200)) {
      assert.ok(
        (await store.heartbeat({ ...GRACE, isRestoring: true })).grace > 0,
        'the grace period has ended',
      );
    }
    await graceIsOver(store);
  },

  async 'restore: a lease comes back only in a grace period, and in place of an older one'(rig) {
    const store = await rig.store();
    const older = (await acquire(store, 'lagging', 'before')) as number;
    await sleep(20);
    const grant = { token: older + 1, at: (await store.heartbeat(GRACE)).now };
    const restore = (key: string) => only(() => store.renew([{ key, owner: 'holder', ttl: TTL, grant }]));
    assert.notEqual(await restore('lost'), true, 'a lease was recreated outside a grace period');
    await beginEpoch(store);
    assert.equal(await restore('lost'), true, 'a lost lease was not restored');
    assert.equal(await restore('lagging'), true, 'an older lease was kept');
    await graceIsOver(store);
    for (const key of ['lost', 'lagging']) {
      assert.equal(((await acquire(store, key, 'b')) as Refusal).owner, 'holder');
    }
  },

  async 'stale epoch: a client that has not heard of a reset is refused until its next heartbeat'(rig) {
    const [store, stale] = [await rig.store(), await rig.store()];
    assert.notEqual(store, stale, 'options must give a new client of the store each time');
    const { epoch } = await stale.heartbeat(GRACE);
    await beginEpoch(store);
    await graceIsOver(store);
    assert.notEqual(typeof (await acquire(stale, 'stale', 'a')), 'number', 'a lease was granted');
    assert.equal(await create(stale, 'stale', { restoring: true }), false, 'a record was written');
    assert.notEqual((await stale.heartbeat(GRACE)).epoch, epoch, 'the heartbeat gave the old epoch');
    await graceIsOver(stale);
    assert.equal(typeof (await acquire(stale, 'stale', 'a')), 'number');
  },
};

export const wakeUpCases: Cases = {
  async 'wake-ups: a waiter is told when its key is released'(rig) {
    const store = await rig.store('waiter');
    assert.ok(
      store.onWake !== undefined,
      'The store has no onWake. If its waiters are to poll, give storeConformance wakeUps: false',
    );
    const woken: string[] = [];
    store.onWake((id) => woken.push(id));
    // An id starts with that of its instance, by which a store may route the wake-up.
    const waiter = { id: 'waiter#1', ticket: 1 };
    let round = 0;
    // Again and again, because a store may take a moment to begin listening.
    await until('the waiter is woken', async () => {
      const key = `woken-${round++}`;
      await acquire(store, key, 'holder');
      await store.acquire([{ key, owner: 'next', ttl: TTL, waiter }]);
      await store.release([{ key, owner: 'holder' }]);
      await sleep(50);
      return woken.includes(waiter.id);
    });
  },
};

export const dataLossCases: Cases = {
  async 'data loss: the store notices by itself, and a running instance restores its lock and its pause'(
    rig,
  ) {
    const [holder, bystander] = [await rig.boot('holder'), await rig.store()];
    const lock = await holder.locks.acquire('kept', TTL);
    await holder.jobs.register({ key: 'paused', ttl: '5s', every: '1h', handler() {} });
    await holder.jobs.pause('paused');
    const { epoch } = await bystander.heartbeat(GRACE);

    await rig.loseData();
    assert.notEqual(
      typeof (await acquire(bystander, 'lock:kept', 'b')),
      'number',
      'a held lock was granted again',
    );
    await until('there is a new epoch', async () => (await bystander.heartbeat(GRACE)).epoch !== epoch);
    await graceIsOver(bystander);
    const { locks, jobs } = await rig.boot('newcomer');
    assert.equal(await locks.tryAcquire('kept', TTL), null);
    assert.equal((await jobs.list()).find(({ key }) => key === 'paused')?.paused, true);
    assert.equal(await lock.release(), true);
    assert.ok((await locks.acquire('kept', TTL)).fencingToken > lock.fencingToken);
  },
};
