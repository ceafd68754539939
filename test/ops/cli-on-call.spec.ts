import { expect, test } from '@jest/globals';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer, connect } from 'node:net';
import { join } from 'node:path';
import { commitOnce } from 'nestjs-exclusive-cron';
import { PostgresServer, RedisServer, scratchFolder } from '../../libs/dev-servers/src/index.js';
import { systemClock } from '../../libs/lock/src/util/clock.js';
import { answer, cliOn } from '../support/cli.js';
import { outcomeOf } from '../support/commit-cases.js';
import { boot, gate, later } from '../support/fixtures.js';
import { sleep, until } from '../support/until.js';
import { commitStep } from '../upgrade/scenario.js';

const RARE = { ttl: '5s', cron: '0 2 29 2 *', timeZone: 'Europe/Warsaw' };
const LIMIT = 150_000;

async function fleetOfOne(options = {}) {
  const { url, port } = later(await RedisServer.start());
  return { url, port, cli: cliOn(url), ...(await boot({ url, instanceId: 'api-1', ...options })) };
}

test(
  'a tick that committed and then failed is found, run again as itself, and charges once',
  async () => {
    const [{ cli, jobs }, database] = [await fleetOfOne(), later(await PostgresServer.start())];
    const commits = [];
    async function handler(run) {
      commits.push(await outcomeOf(commitStep(commitOnce, database.url, run, 'fee')));
      if (run.attempt < 3) throw new Error('the mail server is away');
    }
    await jobs.register({ key: 'fees', ...RARE, handler });
    expect(await cli('trigger', 'fees', '--wait')).toEqual(
      answer(1, /attempt 1 on "api-1": failed: the mail/),
    );
    const tick = (await jobs.history('fees'))[0].scheduledAt.toISOString();
    expect(await cli('history', '--failed', '--since', '1h')).toEqual(
      answer(0, /fees .* GMT\+[12] +failed .*the mail/),
    );

    expect(await cli('rerun', 'fees', tick.slice(0, -1))).toEqual(answer(2, /with its zone/));
    expect(await cli('rerun', 'fees', tick, '--wait')).toEqual(answer(1, /attempt 2 .*failed/));
    expect(await cli('rerun', 'fees', '--failed', '--wait')).toEqual(answer(0, /attempt 3 .*succeeded/));
    expect(commits).toEqual(['committed', 'already-committed', 'already-committed']);
    expect(await cli('rerun', 'fees', '--failed')).toEqual(answer(1, /no tick that went wrong/));
    expect([await jobs.failures(), (await cli('status')).code]).toEqual([[], 0]);
  },
  LIMIT,
);

test(
  '--wait follows retries, and a trigger after a failure points to rerun',
  async () => {
    const { cli, jobs } = await fleetOfOne();
    await jobs.register({
      key: 'flaky',
      ...RARE,
      retries: { times: 1, backoff: 600 },
      handler: () => JSON.parse(''),
    });
    expect(await cli('trigger', 'flaky', '--wait')).toEqual(answer(1, /attempt 2 .*failed[^]*back-off/));
    expect(await cli('trigger', 'flaky')).toEqual(answer(0, /use rerun --failed/));
  },
  LIMIT,
);

test(
  'with the fleet down, the owed ticks are listed, and a trigger waits and can be cancelled',
  async () => {
    const { cli, app, jobs } = await fleetOfOne();
    await jobs.register({ key: 'fees', ttl: '5s', every: '1s', handler() {} });
    await app.close();
    await sleep(4100);
    expect(await cli('trigger', 'fees')).toEqual(
      answer(1, /is waiting .*because no live instance has the job/),
    );
    expect(await cli('status')).toEqual(answer(1, /overdue[^]*Owed: ticks[^]*Waiting: trigger/));
    const history = await cli('history', 'fees');
    expect(await cli('rerun', 'fees', /(\S+) +owed/.exec(history.text)[1])).toEqual(answer(2, /still owed/));
    expect(await cli('cancel', 'fees')).toEqual(answer(0, /dropped the run/));
    expect(await cli('cancel', 'fees')).toEqual(answer(1, /nothing to cancel/));
    expect(await cli('instances')).toEqual(answer(1, /No instance is alive/));
  },
  LIMIT,
);

test(
  'reschedule, unschedule, instances, an environment file and a mistyped prefix',
  async () => {
    let skew = 0;
    const { url, cli, jobs, locks } = await fleetOfOne({
      prefix: 'shop',
      clock: { ...systemClock, wall: () => Date.now() + skew },
    });
    await jobs.register({ key: 'fees', ...RARE, handler() {} });
    await jobs.schedule({ key: 'digest:7', handler: 'digest', every: '1h' });
    skew = 600_000;
    await locks.acquire('import', '1m');
    await until(async () => (await jobs.instances())[0].clockOffset > 500_000);
    const folder = scratchFolder();
    const { path } = folder;
    later({ close: () => folder.remove() });
    writeFileSync(join(path, 'env'), `\ufeffLOCK_PREFIX=shop # not staging\r\nexport LOCK_URL="${url}"\r\n`);
    const shop = (...args) => cliOn('')(...args, '--env-file', join(path, 'env'));

    expect(await cli('status', '--prefix', 'shpo')).toEqual(answer(1, /"shpo".*Check LOCK_PREFIX/));
    expect(await cli('history', '--failed', '--prefix', 'shpo')).toEqual(answer(1, /No instance is alive/));
    expect(await shop('instances')).toEqual(answer(0, /api-1 .*10 min ahead/));
    expect(await shop('reschedule', 'fees', '--cron', '0 3 * * *')).toEqual(answer(0, /At 03:00.*Warsaw/));
    expect(await shop('reschedule', 'fees', '--reset')).toEqual(answer(0, /At 02:00/));
    expect(await shop('unschedule', 'fees', '-y')).toEqual(answer(1, /not a stored schedule/));
    expect(await shop('unschedule', 'digest:7', '-y')).toEqual(answer(0, /unscheduled/));
    expect(await shop('pause', 'fees', '--wait')).toEqual(answer(2, /does not take --wait/));
  },
  LIMIT,
);

test(
  'a trigger whose reply is lost is unknown, not failed',
  async () => {
    const { url, port, jobs, events } = await fleetOfOne();
    await jobs.register({ key: 'fees', ...RARE, handler() {} });
    const front = createServer((client) => {
      const server = connect(port, '127.0.0.1');
      for (const socket of [client, server]) {
        socket.on('error', () => {}).on('close', () => [client, server].map((one) => one.destroy()));
      }
      client.on('data', (data) => data.includes('"manual":"trigger"') && server.unpipe(client));
      client.pipe(server).pipe(client);
    });
    await once(later(front).listen(0, '127.0.0.1'), 'listening');
    const result = await cliOn(url.replace(port, front.address().port))('trigger', 'fees');
    expect(result).toEqual(answer(3, /result is unknown/));
    expect([(await jobs.list())[0].waiting.length, events]).toEqual([1, []]);
  },
  LIMIT,
);

test(
  'a tick that is being run again is not queued once more, and a job with no instance needs attention',
  async () => {
    const { cli, app, jobs } = await fleetOfOne();
    const retry = gate();
    const handler = ({ attempt }) => (attempt === 1 ? JSON.parse('') : retry.opened);
    await jobs.register({ key: 'fees', ...RARE, retries: { times: 1, backoff: 1 }, handler });
    await jobs.trigger('fees');
    const { scheduledAt } = await until(async () =>
      (await jobs.history('fees')).find(({ attempt }) => attempt === 2),
    );
    expect(await cli('rerun', 'fees', '--failed')).toEqual(answer(1, /no tick/));
    expect(await cli('rerun', 'fees', scheduledAt.toISOString())).toEqual(
      answer(1, /running that tick already/),
    );
    retry.open();
    await app.close();
    expect(await cli('status')).toEqual(answer(1, /succeeded[^]*No live instance has the job/));
  },
  LIMIT,
);
