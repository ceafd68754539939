import { expect, test } from '@jest/globals';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { DashboardModule } from 'nestjs-exclusive-cron/dashboard';
import { later } from '../support/fixtures.js';

const token = 'sixteen-characters';

async function serve(setUp) {
  const child = fork('dist/test/ops/dashboard-main.js', [JSON.stringify(setUp)], { execArgv: [] });
  later({ close: () => child.kill() });
  const [url] = await once(child, 'message');
  return {
    status: async (path, headers = {}, method = 'GET') =>
      (await fetch(url + path, { method, headers })).status,
    paused: async () =>
      (await (await fetch(`${url}/cron/state`, { headers: { 'x-exclusive-cron': token } })).json()).data
        .jobs[0].paused,
  };
}

test('it cannot be mounted without a guard or a real token', () => {
  for (const options of [undefined, { token: ' ' }, { token: 'short' }]) {
    expect(() => DashboardModule.forRoot(options)).toThrow(/token/);
  }
});

test.each(['express', 'fastify'])(
  '%s: only its own page, with the token, may read and act',
  async (platform) => {
    const { status, paused } = await serve({ platform, token });
    const own = { 'x-exclusive-cron': token };
    const pause = (headers) => status('/cron/pause?job=a%2Fb%3Fc', headers, 'POST');
    expect([
      await status('/cron'),
      await status('/cron/state', { 'x-exclusive-cron': 'guess' }),
      await status('/cron/state?page=x', own),
    ]).toEqual([200, 401, 200]);
    expect([
      await pause({}),
      await pause({ ...own, origin: 'https://other.example' }),
      await pause({ ...own, 'sec-fetch-site': 'same-site' }),
      await paused(),
    ]).toEqual([403, 403, 403, false]);
    expect([
      await pause(own),
      await paused(),
      await status('/cron/forget?job=a%2Fb%3Fc', own, 'POST'),
    ]).toEqual([200, true, 404]);
  },
);

test.each(['express', 'fastify'])("%s: the app's guard covers every route", async (platform) => {
  const { status } = await serve({ platform });
  const statuses = (headers) =>
    Promise.all([
      status('/admin/jobs', headers),
      status('/admin/jobs/state', headers),
      status('/admin/jobs/pause?job=a%2Fb%3Fc', headers, 'POST'),
    ]);
  expect(await statuses({ 'x-exclusive-cron': 'page' })).toEqual([403, 403, 403]);
  expect(await statuses({ cookie: 'role=admin' })).toEqual([200, 403, 403]);
  expect(await statuses({ cookie: 'role=admin', 'x-exclusive-cron': 'page' })).toEqual([200, 200, 200]);
});

test('read-only, it refuses every action and the secrets', async () => {
  const { status, paused } = await serve({ token, readOnly: true });
  const own = { 'x-exclusive-cron': token };
  const actions = ['pause', 'resume', 'trigger', 'rerun', 'cancel', 'reschedule'];
  const statuses = await Promise.all(
    actions.map((action) => status(`/cron/${action}?job=a%2Fb%3Fc`, own, 'POST')),
  );
  expect([
    ...new Set(statuses),
    await status('/cron/state?view=details&job=a%2Fb%3Fc', own),
    await paused(),
  ]).toEqual([403, 403, false]);
});
