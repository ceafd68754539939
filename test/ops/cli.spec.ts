import { expect, test } from '@jest/globals';
import { once } from 'node:events';
import { PostgresServer, RedisServer, startRedisNodes } from '../../libs/dev-servers/src/index.js';
import { answer, cliOn } from '../support/cli.js';
import { boot, later } from '../support/fixtures.js';
import { until } from '../support/until.js';

test('shows and steers jobs and locks, without KEYS or SCAN', async () => {
  const redis = later(await RedisServer.start());
  const cli = cliOn(redis.url);
  const { jobs, locks, events } = await boot({ url: redis.url, instanceId: 'api-1' });
  await jobs.register({
    key: 'nightly',
    ttl: '5s',
    cron: '0 2 29 2 *',
    timeZone: 'UTC',
    handler: () => Promise.reject(new Error('bad\n\u001b[2Jrow')),
  });
  const lock = await locks.acquire('import', '3s');

  expect(await cli('status')).toEqual(
    answer(0, /nightly +idle .*At 02:00, on day 29 of the month, only in February \(UTC\)/),
  );
  expect(await cli('status', 'night')).toEqual(answer(0, /nightly +idle/));
  expect(await cli('status', 'daily')).toEqual(answer(1, /^No job has a key that starts with "daily"/));
  expect(await cli('pause', 'nightly')).toEqual(answer(0, /is paused/));
  expect(await cli('trigger', 'nightly')).toEqual(answer(0, /queued to run|is waiting/));
  await until(() => events.some(({ status }) => status === 'failed'));
  expect(await cli('status')).toEqual(answer(1, /nightly +paused +failed .* api-1/));
  expect(await cli('history', 'nightly')).toEqual(
    answer(0, /failed +api-1 +1 .*manual; bad\\u000a\\u001b\[2Jrow\n$/),
  );
  await cli('resume', 'nightly');
  expect(JSON.parse((await cli('status', '--json')).text)).toMatchObject([
    { key: 'nightly', paused: false, last: { outcome: 'failed' } },
  ]);

  expect(await cli('locks')).toEqual(answer(0, /import +api-1 +20\d\d-/));
  expect(await cli('release', 'import')).toEqual(answer(2, /add --yes/));
  lock.assertHeld();
  const aborted = once(lock.signal, 'abort');
  expect(await cli('release', 'import', '--yes')).toEqual(answer(0, /Released/));
  await aborted;

  jobs.unregister('nightly');
  expect(await cli('forget', 'nightly', '-y')).toEqual(answer(0, /forgotten/));
  expect(await cli('history', 'nightly')).toEqual(answer(1, /no job "nightly"/));
  expect(await redis.call('INFO', 'commandstats')).not.toMatch(/cmdstat_(keys|scan):/);
}, 150_000);

test('doctor finds a dangerous eviction policy and a dead node, and reads PostgreSQL', async () => {
  const group = later(
    await startRedisNodes(3, { config: ['maxmemory 100mb', 'maxmemory-policy allkeys-lru'] }),
  );
  await group.nodes[2].kill();
  expect(await cliOn(group.url)('doctor')).toEqual(
    answer(
      1,
      /latency +ok[^]*clock offset +ok[^]*eviction +fail[^]*persistence +warn[^]*reachability +fail[^]*node clocks/,
    ),
  );
  expect(await cliOn(later(await PostgresServer.start()).url)('doctor')).toEqual(
    answer(0, /durable commits/),
  );
});

test('exit codes tell usage from an outage, and no password shows', async () => {
  const redis = later(await RedisServer.start({ password: 'hunter2' }));
  await redis.kill();
  const cli = cliOn(redis.url);
  const results = await Promise.all([
    cli('--help'),
    cli('stats'),
    cli('pause'),
    cli('--nope'),
    cliOn('')('status'),
    cliOn('memory:')('status'),
    cli('status'),
    cli('doctor'),
  ]);
  expect(results.map(({ code }) => code)).toEqual([0, 2, 2, 2, 2, 2, 3, 3]);
  expect(JSON.stringify(results)).not.toContain('hunter2');
});
