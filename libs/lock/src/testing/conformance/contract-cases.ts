import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Refusal, StoredRecord } from '../../stores/lock-store.js';
import { type Cases, type Rig, until } from './rig.js';

type Swapped = StoredRecord & { swapped: boolean };

async function open(rig: Rig, key: string) {
  const store = await rig.store();
  return {
    store,
    acquire: async (owner: string, ttl = 5000, waiter?: { id: string; ticket: number }) =>
      (await store.acquire([{ key, owner, ttl, waiter }]))[0],
    renew: async (owner: string, ttl = 5000) => (await store.renew([{ key, owner, ttl }]))[0],
    release: async (owner: string) => (await store.release([{ key, owner }]))[0],
    swap: async (expected: string | null, next: string | null, more = {}) =>
      (await store.swap([{ key, expected, next, log: [], keep: 3, ...more }], false))[0] as Swapped,
    read: async () => (await store.read([key]))[0] as StoredRecord,
  };
}

/** The two contracts, called directly. */
export const contractCases: Cases = {
  async 'a lease answers only to its owner, and acquire is idempotent'(rig) {
    const { acquire, renew, release, store } = await open(rig, 'owned');
    assert.equal(typeof (await acquire('a')), 'number');
    assert.equal(typeof (await acquire('a')), 'number');
    assert.equal(((await acquire('b')) as Refusal).owner, 'a');
    assert.deepEqual([await renew('b'), await release('b'), await renew('a')], [false, false, true]);
    assert.deepEqual(
      (await store.leases()).filter(({ key }) => key === 'owned').map(({ owner }) => owner),
      ['a'],
    );
    assert.deepEqual([await release('a'), await release('a'), await renew('a')], [true, false, false]);
    assert.deepEqual(await store.leases(['owned']), []);
  },

  async 'a lease expires, and renewal neither shortens nor revives it'(rig) {
    const { acquire, renew, release } = await open(rig, 'expiring');
    const first = (await acquire('a', 1000)) as number;
    assert.equal(await renew('a', 1), true);
    await sleep(20);
    assert.equal(((await acquire('b')) as Refusal).owner, 'a');
    await sleep(1100);
    assert.equal(await renew('a'), false);
    assert.ok(((await acquire('b')) as number) > first);
    assert.deepEqual([await release('a'), await release('b')], [false, true]);
  },

  async 'keys that differ in case, an accent or a trailing space are different keys'(rig) {
    const store = await rig.store();
    const keys = [
      'resume',
      'Resume',
      'résumé',
      're\u0301sume\u0301',
      'resume ',
      'resume🔒',
      'resume🔑',
      '€'.repeat(512),
    ];
    const grants = await store.acquire(
      keys.map((key, index) => ({ key, owner: `owner-${index}`, ttl: 5000 })),
    );
    assert.deepEqual(new Set(grants.map((grant) => typeof grant)), new Set(['number']));
    await store.swap(
      keys.map((key) => ({ key, expected: null, next: key, log: [], keep: 1 })),
      false,
    );
    assert.deepEqual(
      ((await store.read(keys)) as StoredRecord[]).map(({ body }) => body),
      keys,
    );
    const listed = await store.recordKeys();
    assert.deepEqual(
      keys.filter((key) => !listed.includes(key)),
      [],
    );
  },

  async 'one batch that names a key twice grants it once'(rig) {
    const { store } = await open(rig, 'twice');
    const answers = await store.acquire(['a', 'b', 'c'].map((owner) => ({ key: 'twice', owner, ttl: 1000 })));
    assert.deepEqual(
      answers.map((answer) => typeof answer),
      ['number', 'object', 'object'],
    );
  },

  async 'a free key is kept for the lowest ticket, until that waiter leaves or goes silent'(rig) {
    const { acquire, release } = await open(rig, 'queued');
    const [early, middle, late] = [1, 2, 3].map((ticket) => ({ id: `waiter-${ticket}`, ticket }));
    await acquire('holder');
    for (const waiter of [late, early, middle]) await acquire(`try-${waiter.id}`, 5000, waiter);
    await release('holder');
    assert.equal(typeof (await acquire('barger')), 'object');
    assert.equal(typeof (await acquire('late', 5000, late)), 'object');
    await release(early.id);
    assert.equal(typeof (await acquire('middle', 5000, middle)), 'number');
    await release('middle');
    let tries = 0;
    await until(
      'the silent waiter has lost its place',
      async () => typeof (await acquire(`barger-${tries++}`)) === 'number',
    );
  },

  async 'tokens grow, and stay above a floor'(rig) {
    const { acquire, release, store } = await open(rig, 'tokens');
    let last = Date.now() * 1000 - 3_600_000_000;
    for (let round = 0; round < 20; round++) {
      if (round === 10) await store.raiseTokens((last += 60_000_000));
      const token = (await acquire(`owner-${round}`)) as number;
      assert.ok(Number.isSafeInteger(token) && token > last, `${token} after ${last}`);
      last = token;
      await release(`owner-${round}`);
    }
  },

  async 'a record is swapped only from what it holds, and outlives its countdown'(rig) {
    const { swap, read, store } = await open(rig, 'record');
    assert.deepEqual(await swap('nothing', 'x'), { swapped: false, body: null, expiresIn: 0 });
    assert.equal((await swap(null, 'one', { ttl: 1000 })).swapped, true);
    const refused = await swap(null, 'other');
    assert.deepEqual([refused.swapped, refused.body], [false, 'one']);
    const { expiresIn } = await swap('one', `two '"\\ 🔒`);
    assert.ok(expiresIn > 0 && expiresIn <= 1001, `countdown of ${expiresIn}`);
    await until('the countdown has ended', async () => (await read()).expiresIn === 0);
    assert.equal((await read()).body, `two '"\\ 🔒`);
    assert.ok((await store.recordKeys()).includes('record'));
  },

  async "where a record can be renewed by its marker, that survives others' writes and lasts only as long as the marker"(
    rig,
  ) {
    const { swap, read, store } = await open(rig, 'marked');
    const renew = async (marker: string) =>
      (await store.renewRecords?.([{ key: 'marked', marker, ttl: 60_000 }]))?.[0] === true;
    await swap(null, 'one "mine"', { ttl: 5000 });
    assert.equal(await renew('"another"'), false);
    assert.ok((await read()).expiresIn <= 5001);
    const renewed = await renew('"mine"');
    await swap('one "mine"', 'two "mine"');
    assert.equal((await read()).expiresIn > 5001, renewed);
    await swap('two "mine"', 'three');
    assert.equal(await renew('"mine"'), false);
  },

  async 'a log is bounded, grows only with a successful swap, and goes with its record'(rig) {
    const { swap, store } = await open(rig, 'logged');
    const log = async () => ((await store.logs([{ key: 'logged', limit: 100 }]))[0] as string[]).sort();
    for (let step = 0; step < 9; step++) {
      await swap(step ? `body-${step - 1}` : null, `body-${step}`, { log: [`entry-${step}`] });
    }
    await swap('wrong', 'body', { log: ['entry-refused'] });
    assert.deepEqual((await log()).slice(-3), ['entry-6', 'entry-7', 'entry-8']);
    assert.ok((await log()).length <= 4);
    assert.equal((await swap('body-8', null)).swapped, true);
    assert.deepEqual(await log(), []);
    assert.ok(!(await store.recordKeys()).includes('logged'));
  },

  async 'in one batch of swaps each record gets its own answer and its own log'(rig) {
    const { store } = await open(rig, 'mixed');
    const ask = (key: string, expected: string | null, next: string | null, ...log: string[]) => ({
      key,
      expected,
      next,
      log,
      keep: 5,
    });
    await store.swap([ask('gone', null, 'old', 'g'), ask('kept', null, 'old', 'k')], false);
    const batch = [
      ask('kept', 'wrong', 'new', 'x', 'y'),
      ask('quiet', null, 'new'),
      ask('gone', 'old', null),
      ask('twice', null, 'new', 't1', 't2'),
      ask('once', null, 'new', 'o'),
    ];
    const answers = (await store.swap(batch, false)) as Swapped[];
    const logs = (await store.logs(batch.map(({ key }) => ({ key, limit: 5 })))) as string[][];
    assert.deepEqual(
      answers.map(({ swapped, body }, index) => [swapped, body, ...logs[index].sort()]),
      [
        [false, 'old', 'k'],
        [true, 'new'],
        [true, null],
        [true, 'new', 't1', 't2'],
        [true, 'new', 'o'],
      ],
    );
  },

  async 'of concurrent swaps from one value, one takes effect'(rig) {
    const stores = await Promise.all([rig.store(), rig.store(), rig.store()]);
    let expected: string | null = null;
    for (let round = 0; round < 15; round++) {
      const from: string | null = expected;
      const answers: Swapped[] = await Promise.all(
        stores.map(
          async (store, index) =>
            (
              await store.swap(
                [{ key: 'raced', expected: from, next: `${round}-${index}`, log: [], keep: 1 }],
                false,
              )
            )[0] as Swapped,
        ),
      );
      const winners = answers.filter(({ swapped }) => swapped);
      assert.equal(winners.length, 1);
      expected = winners[0].body;
      assert.equal(((await stores[round % 3].read(['raced']))[0] as StoredRecord).body, expected);
    }
  },
};
