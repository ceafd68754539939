import { expect, test } from '@jest/globals';
import { createStore } from 'nestjs-exclusive-cron';
import { storeConformance } from 'nestjs-exclusive-cron/testing';
import { MemoryDriver } from '../../stores/drivers/memory.js';

const afterHeartbeat =
  (store, call) =>
  async (...args) => {
    await store.heartbeat();
    return store[call](...args);
  };

/** Each replaces methods of a sound store, so that it ignores one rule. */
const FLAWS = {
  reset: (store) => ({ heartbeat: (request) => store.heartbeat({ ...request, forceNewEpoch: false }) }),
  grace: (store) => ({ heartbeat: (request) => store.heartbeat({ ...request, isRestoring: false }) }),
  restore: (store) => ({
    renew: (requests) => store.renew(requests.map((one) => ({ ...one, grant: undefined }))),
  }),
  'stale epoch': (store) => ({
    acquire: afterHeartbeat(store, 'acquire'),
    swap: afterHeartbeat(store, 'swap'),
  }),
  'wake-ups': () => ({ onWake() {} }),
  'data loss': (store) => ({
    heartbeat: async (request) => ({ ...(await store.heartbeat(request)), epoch: 'always the same' }),
  }),
};

function caseOn(flaw, rule) {
  const driver = new MemoryDriver();
  const options = () => {
    const store = createStore(driver);
    const changed = flaw(store);
    const get = (_, name) => (name === 'forPrefix' ? undefined : (changed[name] ?? store[name]?.bind(store)));
    return { store: new Proxy({}, { get }) };
  };
  const cases = storeConformance({ options, childModule: false, loseData: () => driver.rows.clear() });
  return cases.find(({ name }) => name.startsWith(`${rule}:`)).run();
}

test('the suite fails a store that ignores any one rule of recovery, and passes it otherwise', async () => {
  const verdict = (flaw, rule) =>
    caseOn(flaw, rule).then(
      () => 'passed',
      () => 'failed',
    );
  const rules = Object.keys(FLAWS);
  const verdicts = await Promise.all(
    rules.map(async (rule) => [
      rule,
      ...(await Promise.all([verdict(FLAWS[rule], rule), verdict(() => ({}), rule)])),
    ]),
  );
  expect(verdicts).toEqual(rules.map((rule) => [rule, 'failed', 'passed']));
});
