import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { execFileSync } from 'node:child_process';
import { DistributedLockService, ExclusiveJobsService, LockModule } from 'nestjs-exclusive-cron';
import { DashboardModule } from 'nestjs-exclusive-cron/dashboard';
import { chromium } from 'playwright-core';
import { later } from '../support/fixtures.js';
import { until } from '../support/until.js';

const token = 'sixteen-characters';
const MARKUP = '<img src=x onerror="document.title=1">';
let browser;

beforeAll(async () => {
  const executablePath =
    process.env.CHROMIUM ??
    execFileSync('sh', ['-c', 'command -v chromium || command -v google-chrome'], {
      encoding: 'utf8',
    }).trim();
  browser = await chromium.launch({
    executablePath,
    args: ['--disable-background-networking', '--disable-component-update', '--disable-quic'],
  });
});
afterAll(() => browser.close());

async function open() {
  @Module({
    imports: [
      LockModule.forRoot({ url: 'memory:', instanceId: 'api-1' }),
      DashboardModule.forRoot({ token }),
    ],
  })
  class AppModule {}
  const app = later(await NestFactory.create(AppModule, { logger: false, forceCloseConnections: true }));
  await app.listen(0, '127.0.0.1');
  const page = later(await browser.newPage());
  const [url, problems] = [await app.getUrl(), []];
  page.on('pageerror', (error) => problems.push(error.message));
  page.on('request', (request) => request.url().startsWith(url) || problems.push(request.url()));
  page.on('dialog', (dialog) => dialog.accept());
  return {
    page,
    url: `${url}/cron`,
    problems,
    jobs: app.get(ExclusiveJobsService),
    locks: app.get(DistributedLockService),
  };
}

test('by keyboard alone: sign in, pause, resume, trigger, and read the error as text', async () => {
  const { page, url, problems, jobs, locks } = await open();
  await jobs.register({
    key: MARKUP,
    ttl: '5s',
    cron: '0 2 29 2 *',
    handler: () => Promise.reject(new Error(MARKUP)),
  });
  await locks.acquire(MARKUP, '1m');
  await page.goto(url);
  await page.getByLabel('Token').waitFor();
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  await press('Tab');
  await page.keyboard.type(token);
  await press('Enter');
  await page.getByText('At 02:00').waitFor();

  await page.getByLabel('Filter').focus();
  await press('Tab', 'Tab', 'Enter');
  await page.locator('#jobs .paused').waitFor();
  await press('Enter');
  await page.locator('#jobs .idle').waitFor();
  await press('Tab', 'Enter');
  await page.locator('#timeline .bar.failed').waitFor();
  await press('Shift+Tab', 'Shift+Tab', 'Enter');
  expect(await page.locator('dialog pre').textContent()).toBe(MARKUP);
  expect(await page.locator('#locks td').first().textContent()).toBe(MARKUP);
  expect([await page.locator('img').count(), await page.title(), problems]).toEqual([
    0,
    'Jobs and locks',
    [],
  ]);

  const background = (colorScheme) =>
    page
      .emulateMedia({ colorScheme })
      .then(() => page.evaluate(() => getComputedStyle(document.body).backgroundColor));
  expect([await background('light'), await background('dark')]).toEqual([
    'rgb(246, 247, 249)',
    'rgb(20, 23, 28)',
  ]);
});

test('with 10,000 jobs it pages and filters, and the one that failed comes first', async () => {
  const { page, url, jobs } = await open();
  await Promise.all(
    Array.from({ length: 10_000 }, (_, index) =>
      jobs.register({ key: `tenant-${index}`, ttl: '5s', every: '300d', handler: () => JSON.parse('') }),
    ),
  );
  await jobs.trigger('tenant-7777');
  await until(async () => (await jobs.history('tenant-7777'))[0]?.outcome === 'failed');
  await page.goto(`${url}#${token}`);
  await page.getByText('10000 jobs, 1 needing attention').waitFor();
  expect([
    await page.locator('#jobs tr').count(),
    await page.locator('#jobs .link').first().textContent(),
    page.url(),
  ]).toEqual([25, 'tenant-7777', url]);
  await page.getByText('Next', { exact: true }).click();
  await page.getByText('Page 2 of 400').waitFor();
  await page.getByLabel('Filter').fill('tenant-4242');
  await until(async () => (await page.locator('#jobs .link').allTextContents()).join() === 'tenant-4242');
});
