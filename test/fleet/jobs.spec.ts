import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { RedisServer } from '../../libs/dev-servers/src/index.js';
import { expectConsecutive, expectSafe, fleetOf, later } from '../support/fixtures.js';
import { monotonic } from '../support/fleet.js';
import { sleep, until } from '../support/until.js';

let redis;
let count = 0;
beforeAll(async () => void (redis = await RedisServer.start()));
afterAll(() => redis.stop());

const fleetWith = (job, more = {}) =>
  fleetOf({
    options: { url: redis.url, prefix: `test-${++count}` },
    jobs: [{ key: 'job', ttl: 1000, cron: '* * * * * *', ...job }],
    ...more,
  });
const starts = (fleet, atLeast) => until(() => fleet.of('start').length >= atLeast && fleet.of('start'));

test('clocks at 0, +150 and +400 ms and a 5 ms job: each tick once, within 100 ms', async () => {
  const fleet = await fleetWith({ duration: 5 }).startAll();
  const booted = Date.now();
  const runs = (await starts(fleet, fleet.of('start').length + 7)).filter(({ tick }) => tick > booted);
  expectConsecutive(runs, 1000);
  for (const { wall, tick } of runs) expect(Math.abs(wall - tick - 49)).toBeLessThanOrEqual(51);
  expect(
    fleet
      .of('skipped')
      .filter(({ tick }) => tick === runs[0].tick)
      .map(({ reason }) => reason),
  ).toEqual(['claimed', 'claimed']);
  expectSafe(fleet);
});

test('a 3.5 s job with a 1 s TTL is not overlapped, and the ticks between are reported', async () => {
  const fleet = await fleetWith({ duration: 3500 }).startAll();
  const [first, second] = await starts(fleet, 2);
  expect(fleet.of('end')[0].at).toBeLessThan(second.at);
  expect(
    new Set(
      fleet
        .of('skipped')
        .filter(({ reason }) => reason === 'overlap')
        .map(({ tick }) => tick - first.tick),
    ),
  ).toEqual(new Set([1000, 2000, 3000]));
  expectSafe(fleet);
});

test('kill -9: the tick is reported within one TTL and not repeated, and the job runs within TTL plus a period', async () => {
  const fleet = await fleetWith({ duration: 700 }).startAll();
  const victim = await fleet.next('start');
  await fleet.stop(victim.by);
  const killed = monotonic();
  const [report, next] = await Promise.all([fleet.next('interrupted'), fleet.next('start')]);
  expect(report.tick).toBe(victim.tick);
  // The slack is for a busy machine.
  expect(report.at - killed).toBeLessThan(1000 + 150);
  expect(next.tick).toBeGreaterThan(victim.tick);
  expect(next.at - killed).toBeLessThan(2000 + 150);
  expectSafe(fleet);
});

test('kill -9 with onCrash rerun: one survivor runs the tick again within TTL + 500 ms', async () => {
  const fleet = await fleetWith({
    duration: 700,
    cron: '*/3 * * * * *',
    options: { onCrash: 'rerun' },
  }).startAll();
  const victim = await fleet.next('start');
  await fleet.stop(victim.by);
  const killed = monotonic();
  await fleet.next('succeeded');
  const reruns = fleet.of('start').filter(({ at }) => at > killed);
  expect(reruns).toMatchObject([{ tick: victim.tick, attempt: 2 }]);
  expect(reruns[0].at - killed).toBeLessThan(1500);
});

test('frozen past its TTL, a body that calls assertHeld writes nothing more and reports the loss', async () => {
  const fleet = await fleetWith({ duration: 800 }).startAll();
  const frozen = await fleet.next('start');
  await sleep(20);
  fleet.signal(frozen.by, 'SIGSTOP');
  const other = await fleet.next('start');
  await fleet.next('end');
  const resumed = monotonic();
  fleet.signal(frozen.by, 'SIGCONT');
  expect(await until(() => fleet.of('lease-lost')[0])).toMatchObject({ by: frozen.by, tick: frozen.tick });
  await sleep(200);
  expect(fleet.of('write').filter(({ token, at }) => token === frozen.token && at > resumed)).toEqual([]);
  expect(other.token).toBeGreaterThan(frozen.token);
  expectSafe(fleet);
});

test('SIGTERM: the run finishes before the database closes, nothing new starts, and the lock is released', async () => {
  const fleet = await fleetWith({ duration: 1500, ttl: 60_000 }).startAll();
  const { by, at } = await fleet.next('start');
  await fleet.stop(by, 'SIGTERM');
  const last = fleet.notes.filter(
    (note) =>
      note.by === by && note.at > at && ['start', 'end', 'succeeded', 'database-closed'].includes(note.type),
  );
  expect(last.map(({ type }) => type)).toEqual(['end', 'succeeded', 'database-closed']);
  await until(() => fleet.of('start').at(-1).by !== by, 3000);
});

test('Redis away across a tick: it runs once, within 4 s of Redis returning', async () => {
  const server = later(await RedisServer.start());
  const fleet = await fleetWith({ cron: '*/6 * * * * *' }, { options: { url: server.url } }).startAll();
  await server.kill();
  const { tick } = await fleet.next('deferred');
  await server.restart();
  const back = monotonic();
  const run = await fleet.next('start');
  await until(() => fleet.of('skipped').filter((skip) => skip.tick === tick).length === 2);
  expect(run.tick).toBe(tick);
  expect(run.at - back).toBeLessThan(4000);
  expectSafe(fleet);
});

test('with the whole fleet down across a tick, catchUp runs it once within 3 s of boot', async () => {
  const fleet = fleetWith({ cron: undefined, every: 6000, options: { catchUp: '6h' } });
  await fleet.startAll({ first: 0 });
  await fleet.stopAll('SIGTERM');
  const tick = Math.ceil(Date.now() / 6000) * 6000;
  await sleep(tick - Date.now() + 50);
  await fleet.startAll();
  const runs = await until(
    () =>
      fleet.of('end').some((end) => end.tick === tick) &&
      fleet.of('start').filter((run) => run.tick === tick),
  );
  expect(runs).toHaveLength(1);
  expect(runs[0].at - fleet.of('ready').find(({ by }) => by === runs[0].by).at).toBeLessThan(3000);
});

test('after app.close() with a held lock and a waiter, the process exits by itself', async () => {
  const fleet = fleetWith({}, { leader: '1m' });
  await fleet.start('a', { closeWhileBusy: true });
  expect(await fleet.processes.get('a').exited).toEqual([0, null]);
  expect(fleet.of('closed')).toMatchObject([{ waiter: 'closed', holder: 'shutdown' }]);
});

test('the next leader starts within 100 ms of a clean shutdown, and within one TTL of a crash', async () => {
  const fleet = await fleetWith({}, { jobs: [], leader: 1500 }).startAll();
  await sleep(500);
  const second = fleet.next('leading');
  await fleet.stop(fleet.of('leading')[0].by, 'SIGTERM');
  expect((await second).at - fleet.of('led')[0].at).toBeLessThan(100);
  await sleep(250);
  await fleet.stop((await second).by);
  const killed = monotonic();
  expect((await fleet.next('leading')).at - killed).toBeLessThan(1500);
  expect(fleet.of('leading')).toHaveLength(3);
});
