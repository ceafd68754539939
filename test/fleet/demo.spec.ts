import { expect, test } from '@jest/globals';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { accepts } from '../../libs/dev-servers/src/index.js';
import { boot, later } from '../support/fixtures.js';
import { until } from '../support/until.js';

function demo(...flags) {
  const child = spawn(process.execPath, ['dist/src/demo/main.js', ...flags]);
  later({ close: () => child.kill() });
  const run = { child, output: '', code: once(child, 'close').then(([code]) => code) };
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (data) => (run.output += data));
  return run;
}

test('the demo subtracts each boost once although a winner is killed, finishes a run through a deploy, and Ctrl-C leaves nothing running', async () => {
  const run = demo('--stay');
  await until(() => run.output.includes('Ctrl-C'), 110_000);
  expect(run.output).toMatch(/Skipped job[^]*kill -9[^]*attempt 2[^]*subtracted exactly once/);
  expect(run.output).toMatch(
    /handed-over[^]*, [1-9]\d* of \d+ done[^]*Every instance was replaced, and the run finished on \w2/,
  );

  const [, app, appPort, redisPort] = /Dashboard: (http:\S+:(\d+))\/[^]*LOCK_URL=\S+:(\d+)/.exec(run.output);
  const purchases = await Promise.all(
    Array.from({ length: 8 }, () => fetch(`${app}/listings/1/boosts`, { method: 'POST' })),
  );
  expect(purchases.filter(({ status }) => status === 201)).toHaveLength(3);

  const digest = (method, body?, seller = 1) =>
    fetch(`${app}/sellers/${seller}/digest`, {
      method,
      body: JSON.stringify(body),
      headers: { 'content-type': 'application/json' },
    });
  const chosen = await (await digest('PUT', { hour: 8, timeZone: 'Asia/Tokyo' })).json();
  expect(chosen.nextDigest).toMatch('T23:00:00.000Z');
  const refused = [{ hour: 24 }, { hour: 8, timeZone: 'Nowhere' }].map((body) => digest('PUT', body));
  const answers = await Promise.all([...refused, digest('PUT', { hour: 8 }, 99)]);
  expect(answers.map(({ status }) => status)).toEqual([400, 400, 404]);
  const { jobs } = await boot({ url: `redis://127.0.0.1:${redisPort}` });
  await jobs.trigger('seller-digest:1');
  await until(async () => (await jobs.history('seller-digest:1'))[0]?.outcome === 'succeeded');
  expect([(await digest('DELETE')).status, await jobs.keys({ handler: 'seller-digest' })]).toEqual([204, []]);

  run.child.kill('SIGINT');
  expect(await run.code).toBe(130);
  for (const port of [appPort, redisPort]) {
    await until(
      () =>
        accepts(Number(port)).then(
          () => false,
          () => true,
        ),
      2000,
    );
  }
}, 150_000);

test('on PostgreSQL it exits 0, and without the decorator the scores go wrong', async () => {
  const [guarded, unguarded] = [demo('--postgres'), demo('--postgres', '--unguarded')];
  expect([await guarded.code, await unguarded.code]).toEqual([0, 1]);
  expect(guarded.output).toContain('Locks: PostgreSQL');
  expect(unguarded.output).toContain('The scores are wrong');
}, 150_000);
