// What the page shows and does. dashboard-hosts.spec.ts has what can stand behind it and in front of it.
import { expect, test } from '@jest/globals';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { DistributedLockService, ExclusiveJobsService, LockModule } from 'nestjs-exclusive-cron';
import { DashboardModule } from 'nestjs-exclusive-cron/dashboard';
import { systemClock } from '../../libs/lock/src/util/clock.js';
import { expectAccessible, openPage, TOKEN } from '../support/browser.js';
import { boot, gate, later } from '../support/fixtures.js';
import { sleep, until } from '../support/until.js';

const MARKUP = '<img src=x onerror="document.title=1">';
const RARE = { ttl: '5s', cron: '0 2 29 2 *', timeZone: 'Europe/Warsaw' };
const fails = (text) => () => Promise.reject(new Error(text));

/** With `now`, the clock starts at that time. */
async function start({ now, token = TOKEN, readOnly, ...options } = {}) {
  const ahead = now ? Date.parse(now) - Date.now() : 0;
  const clock = { ...systemClock, wall: () => Date.now() + ahead };
  @Module({
    imports: [
      LockModule.forRoot({ url: 'memory:', instanceId: 'api-1', clock, ...options }),
      DashboardModule.forRoot({ token, readOnly }),
    ],
  })
  class AppModule {}
  const app = later(await NestFactory.create(AppModule, { logger: false, forceCloseConnections: true }));
  await app.listen(0, '127.0.0.1');
  const jobs = app.get(ExclusiveJobsService);
  const address = `${await app.getUrl()}/cron`;
  async function runOnce(key) {
    await jobs.trigger(key);
    await until(async () => (await jobs.history(key))[0]?.endedAt);
  }
  const open = (query = '', page?) => openPage(`${address}${query}#${token}`, page);
  return { jobs, locks: app.get(DistributedLockService), address, open, runOnce };
}

test('by keyboard alone: sign in, read the error as text, and run that tick again', async () => {
  const { jobs, locks, address, runOnce } = await start();
  const runs = [];
  await jobs.register({ key: MARKUP, ...RARE, handler: (run) => runs.push(run) === 1 && fails(MARKUP)() });
  await Promise.all([runOnce(MARKUP), locks.acquire(MARKUP, '1m')]);
  const page = await openPage(address);
  await page.getByLabel('Token').waitFor();
  await page.keyboard.type(`${TOKEN}\n`);
  expect(await page.locator('#problems pre').textContent()).toBe(MARKUP);
  expect(await page.locator('#locks td').first().textContent()).toBe(MARKUP);

  await page.locator('#problems a').focus();
  for (const key of ['Tab', 'Enter']) await page.keyboard.press(key);
  await until(() => runs.length === 2);
  expect(runs[1]).toMatchObject({ scheduledAt: runs[0].scheduledAt, attempt: 2 });
  await page.getByLabel('Filter jobs').focus();
  await page.getByText('Nothing is wrong').waitFor();
  for (const key of ['Tab', 'Enter']) await page.keyboard.press(key);
  await page.locator('#history tbody').nth(1).waitFor();
  const starts = await page
    .locator('#history td[data-label=Started] time')
    .evaluateAll((all) => all.map((time) => time.dateTime));
  expect(starts).toEqual((await jobs.history(MARKUP)).map(({ startedAt }) => startedAt.toISOString()));
  expect([await page.locator('img').count(), await page.title()]).toEqual([0, MARKUP]);
});

test('both pages are accessible and fit, in the light on a desk and in the dark on a phone', async () => {
  const { jobs, locks, open, runOnce } = await start();
  await jobs.register({ key: 'fees', ...RARE, handler: fails('The bank refused the file. '.repeat(8)) });
  await jobs.register({ key: 'often', ttl: '5s', every: 200, handler() {} });
  await Promise.all([runOnce('fees'), locks.acquire('import', '1m')]);
  for (const screen of [{}, { colorScheme: 'dark', viewport: { width: 390, height: 800 } }]) {
    for (const [query, awaited] of [
      ['', '#problems pre'],
      ['?job=fees', '#history pre'],
    ]) {
      const page = await open(query, screen);
      expect((await page.locator(awaited).boundingBox()).width).toBeGreaterThan(280);
      const widest = await page
        .locator('button, .badge, time')
        .evaluateAll((all) => Math.max(...all.map((one) => one.getBoundingClientRect().right)));
      expect(widest).toBeLessThanOrEqual(page.viewportSize().width);
      await expectAccessible(page);
    }
  }
});

test("from Los Angeles, on the night when Warsaw's clocks go back, every time names its zone", async () => {
  const { jobs, open } = await start({ now: '2027-10-30T23:45:00Z' });
  await jobs.register({ key: 'nightly', ...RARE, cron: '30 2 * * *', handler() {} });
  const page = await open('?job=nightly', { timezoneId: 'America/Los_Angeles' });
  const ticksIn = async (section) => {
    await page.locator(`${section} .ticks`).waitFor();
    return (await page.locator(`${section} .ticks li`).allInnerTexts()).map((text) =>
      text.replace(/\s+/g, ' ').trim(),
    );
  };
  expect((await ticksIn('#summary')).slice(0, 2)).toEqual([
    '2027-10-30 17:30:00 PDT 2027-10-31 02:30:00 GMT+2 (Europe/Warsaw)',
    '2027-10-31 18:30:00 PDT 2027-11-01 02:30:00 GMT+1 (Europe/Warsaw)',
  ]);

  await page.getByRole('textbox', { name: 'Expression' }).fill('61 * * * *');
  await page.locator('#reschedule .bad').waitFor();
  expect(await page.button('Save').count()).toBe(0);
  await page.getByRole('textbox', { name: 'Expression' }).fill('0 * * * *');
  expect((await ticksIn('#reschedule')).slice(0, 2).map((text) => text.slice(35, 49))).toEqual([
    '02:00:00 GMT+2',
    '02:00:00 GMT+1',
  ]);
  await page.button('Save').click();
  await page.button('Back to its own').waitFor();
  expect((await jobs.list())[0].schedule).toEqual({ cron: '0 * * * *', zone: 'Europe/Warsaw' });
});

test('a trigger behind a run waits and can be dropped, the run can be cancelled, and secrets come only when asked', async () => {
  const { jobs, open } = await start();
  const stopped = gate();
  async function handler(run) {
    await run.checkpoint({ cursor: 'hunter2' });
    run.progress(3, 10);
    run.signal.addEventListener('abort', stopped.open);
    await stopped.opened;
  }
  await jobs.register({ key: 'export', ...RARE, handler });
  await jobs.trigger('export');
  const page = await open('?job=export');
  const answers = [];
  page.on('response', (response) => answers.push(response.text().catch(String)));
  await page.getByText('3 of 10').waitFor();
  await page.button('Trigger').click();
  expect(page.questions[0]).toContain('use Run again');
  await page.getByText('is waiting to run as a new tick, because "api-1" is running the job').waitFor();
  await sleep(800);
  await page.button('Cancel waiting').click();
  await page.getByText('has dropped the run that waited').waitFor();
  expect((await jobs.list())[0]).toMatchObject({ holder: 'api-1', waiting: [] });

  expect((await Promise.all(answers)).join()).not.toContain('hunter2');
  await page.button('Reveal').click();
  await page.getByText('hunter2').waitFor();
  await sleep(800);
  await page.button('Cancel: export').click();
  await page.locator('#history .cancelled').waitFor();
});

test('a double click pauses once, a pause hides no failure, and rows hold still under the pointer', async () => {
  const { jobs, open, runOnce } = await start();
  await jobs.register({ key: 'a', ...RARE, handler() {} });
  await jobs.register({ key: 'b', ttl: '5s', every: 300, handler: fails('broken') });
  await jobs.register({ key: 'c', ...RARE, handler: fails('broken too') });
  await until(async () => (await jobs.list())[1].failure);
  const page = await open();
  const order = () => page.locator('#jobs a').allTextContents();
  await page.button('Pause: b').dblclick({ delay: 150 });
  await sleep(1500);
  expect((await jobs.list())[1]).toMatchObject({
    paused: true,
    last: { outcome: 'paused' },
    failure: { error: 'broken' },
  });
  expect(await page.locator('#problems').innerText()).toContain('broken');

  const place = await page.button('Pause: a').boundingBox();
  await page.mouse.move(place.x + 5, place.y + 5);
  await runOnce('c');
  await sleep(2500);
  expect([await order(), await page.button('Pause: a').boundingBox()]).toEqual([['b', 'a', 'c'], place]);
  await page.mouse.move(0, 0);
  await until(async () => (await order()).join() === 'b,c,a');
});

test('with 10,000 jobs it pages and filters, and the one that failed comes first', async () => {
  const { jobs, locks, open, runOnce } = await start();
  const register = (_, index) =>
    jobs.register({ key: `tenant-${index}`, ttl: '5s', every: '300d', handler: fails('no') });
  await Promise.all(Array.from({ length: 10_000 }, register));
  await Promise.all([runOnce('tenant-7777'), locks.acquire('import', '1m')]);
  const page = await open();
  await page.locator('#jobs').getByText('tenant-7777').waitFor();
  expect([
    await page.locator('#jobs tbody').count(),
    await page.locator('#jobs a').first().textContent(),
  ]).toEqual([25, 'tenant-7777']);
  await page.button('Next').click();
  await page.getByText('Page 2 of 400').waitFor();
  await page.getByLabel('Filter jobs').fill('tenant-42');
  await page.getByText('Page 1 of 5').waitFor();
  await page.getByLabel('Filter jobs').fill('nothing');
  await page.getByText('No job matches').waitFor();
  expect(await page.locator('#locks').innerText()).toContain('import');
});

test('it shows owed ticks, clocks, disagreements, the age of a lock, and where the history ends', async () => {
  const { jobs, locks, open } = await start({ historyLimit: 3 });
  const skewed = { ...systemClock, wall: () => Date.now() + 90_000 };
  await locks.acquire('import', '1m');
  await jobs.register({ key: 'gone', ttl: '5s', every: 500, handler() {} });
  jobs.unregister('gone');
  await jobs.register({ key: 'often', ttl: '5s', every: 200, handler() {} });
  const other = await boot({ url: 'memory:', instanceId: 'api-2', clock: skewed, historyLimit: 3 });
  await sleep(10);
  await other.jobs.register({ key: 'often', ttl: '5s', every: 300, handler() {} });
  const page = await open();
  await page.locator('#problems .owed').waitFor();
  expect(await page.locator('#problems').innerText()).toMatch(/gone.*No live instance has the job/s);
  expect(await page.locator('#instances').innerText()).toMatch(/api-1.*in step.*another schedule for often/s);
  expect(await page.locator('td[data-label="Held for"]').innerText()).toMatch(/^([3-9](\.\d)?|\d\d) s$/);
  await page.getByText('older runs are not shown').waitFor();
  await page.locator('#timeline select').first().selectOption('instance');
  expect(await page.locator('.bar.succeeded').first().getAttribute('title')).toMatch(
    /^often, tick .*succeeded on api-/,
  );
});

test('a token that cannot be one asks again, and one with a quote works in a link that is added later', async () => {
  const token = 'sixteen"<characters%41>';
  const page = await openPage((await start({ token })).address);
  await page.getByLabel('Token').fill('żółw');
  await page.keyboard.press('Enter');
  await page.getByText('The token is wrong').waitFor();
  await page.evaluate((text) => (location.hash = text), token);
  await page.getByText('No jobs', { exact: true }).waitFor();
  expect(page.url()).not.toContain('#');
});

test('read-only, it has no buttons', async () => {
  const { jobs, open, runOnce } = await start({ readOnly: true });
  await jobs.register({ key: 'fees', ...RARE, handler: fails('no') });
  await runOnce('fees');
  for (const query of ['', '?job=fees']) {
    const page = await open(query);
    await page.locator('pre').waitFor();
    expect(await page.getByRole('button').count()).toBe(0);
  }
});
