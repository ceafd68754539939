// What can stand behind the page and in front of it, and what it says when that fails.
import { expect, test } from '@jest/globals';
import { buildSync } from 'esbuild';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import {
  PostgresServer,
  RedisServer,
  scratchFolder,
  startRedisNodes,
} from '../../libs/dev-servers/src/index.js';
import { openPage, serve } from '../support/browser.js';
import { boot, later } from '../support/fixtures.js';
import { sleep } from '../support/until.js';

/** Triggers the job, and finds the run on the job's own page. */
async function expectWorking(page) {
  await page.button('Trigger').click();
  await page.locator('#jobs a').click();
  await page.locator('#history .succeeded').waitFor();
  expect(await page.title()).toBe('a/b?c');
}

const stateIs = (page, state, timeout = 6000) => page.locator(`#store .badge.${state}`).waitFor({ timeout });

test.each([
  ['Fastify on PostgreSQL', { platform: 'fastify' }, () => PostgresServer.start()],
  [
    'Express on a quorum, with header versioning and a filter for errors',
    { isAwkward: true },
    () => startRedisNodes(3),
  ],
])('it works behind %s', async (_, setUp, startStore) => {
  const { url } = await serve({ ...setUp, store: later(await startStore()).url });
  const page = await openPage(url);
  await expectWorking(page);
  await page.goto(url.replace('#', '?job=typo#'));
  await page.getByText('There is no job "typo"').waitFor();
});

test("the app's guard signs in by cookie, and the page says when that ends", async () => {
  const { origin } = await serve({ token: undefined });
  const cookies = [{ name: 'role', value: 'admin', domain: '127.0.0.1', path: '/' }];
  const page = await openPage(`${origin}/admin/jobs`, { storageState: { cookies, origins: [] } });
  await expectWorking(page);
  await page.context().clearCookies();
  await page.getByText('sign in to it').waitFor();
});

test.each([10, 11])(
  'it works in a Nest %i app, also bundled by esbuild with --keep-names',
  async (nest) => {
    const folder = scratchFolder();
    const { path } = folder;
    later({ close: () => folder.remove() });
    writeFileSync(join(path, 'package.json'), '{}');
    cpSync('test/packaging/fixtures/dashboard.cjs', join(path, 'main.cjs'));
    const npm = (...args) =>
      execFileSync('npm', [...args, '--silent'], { cwd: path, encoding: 'utf8' }).trim();
    const tarball = npm('pack', '--ignore-scripts', resolve('.')).split('\n').at(-1);
    const packages = ['common', 'core', 'platform-express'].map((part) => `@nestjs/${part}@${nest}`);
    npm('install', '--prefer-offline', tarball, ...packages, `@nestjs/schedule@${nest === 10 ? 4 : 6}`);
    const external = ['@nestjs/*', 'pg', 'mysql2', 'mongodb'];
    const bundling = { bundle: true, keepNames: true, platform: 'node', external };
    buildSync({ ...bundling, entryPoints: [join(path, 'main.cjs')], outfile: join(path, 'bundle.cjs') });
    for (const program of ['main.cjs', 'bundle.cjs']) {
      await expectWorking(await openPage((await serve({}, join(path, program), path)).url));
    }
  },
  200_000,
);

test('when Redis or the instance freezes, the header says so, old data shows its age, and it is back at once', async () => {
  const redis = later(await RedisServer.start());
  const { url, child } = await serve({ store: redis.url });
  const page = await openPage(url);
  await stateIs(page, 'up');

  await redis.signal('SIGSTOP');
  await stateIs(page, 'down');
  await page.getByText(/What you see is [\d.]+ s old/).waitFor();
  await page.button('Pause').click();
  await page.locator('#jobs .result.bad').getByText('The lock store is unavailable').waitFor();
  await redis.signal('SIGCONT');
  await page.locator('main:not(.stale)').waitFor({ timeout: 3000 });

  child.kill('SIGSTOP');
  await stateIs(page, 'unknown');
  child.kill('SIGCONT');
  await stateIs(page, 'up', 3000);
  await redis.kill();
  await stateIs(page, 'down');
});

test("a proxy's error is named, and leaves the result of an action unknown", async () => {
  const page = await openPage((await serve()).url);
  await stateIs(page, 'up');
  await page.route(/\/cron\/\w+/, (route) => route.fulfill({ status: 502, body: '<h1>Bad Gateway</h1>' }));
  await page.getByRole('alert').getByText('answered 502').waitFor();
  await page.button('Trigger').click();
  await page.getByText('The result is unknown').waitFor();
});

test('the command line serves it while the whole fleet is down', async () => {
  const redis = later(await RedisServer.start());
  const { app, jobs } = await boot({ url: redis.url });
  await jobs.register({ key: 'fees', ttl: '5s', every: '1s', handler() {} });
  await app.close();
  const cli = spawn(process.execPath, ['libs/lock/dist/esm/ops/cli/main.js', 'dashboard'], {
    env: { LOCK_URL: redis.url },
  });
  later({ close: () => cli.kill('SIGKILL') });
  const [url] = /http:\/\/127\.0\.0\.1\S+/.exec(await once(cli.stdout, 'data'));
  expect(
    (await fetch(url.replace(/#.*/, 'state'), { headers: { 'x-exclusive-cron': 'guess' } })).status,
  ).toBe(401);

  const page = await openPage(url);
  await page.locator('#problems .owed').waitFor();
  await page.button('Trigger').click();
  await page.locator('.result.warn').getByText('because no live instance has the job').waitFor();
  await sleep(800);
  await page.button('Cancel waiting').click();
  await page.getByText('has dropped the run').waitFor();
  cli.kill('SIGINT');
  expect(await once(cli, 'exit')).toEqual([0, null]);
});
