import { afterAll, beforeAll, expect } from '@jest/globals';
import { execFileSync, fork } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { chromium } from 'playwright-core';
import { later } from './fixtures.js';

export const TOKEN = 'sixteen-characters';
let browser;

beforeAll(async () => {
  const find = ['-c', 'command -v chromium || command -v google-chrome'];
  browser = await chromium.launch({
    executablePath: process.env.CHROMIUM ?? execFileSync('sh', find, { encoding: 'utf8' }).trim(),
    args: ['--disable-background-networking', '--disable-component-update', '--disable-quic'],
  });
});
afterAll(() => browser.close());

/** A page that accepts every question. The test fails if its script throws, or it asks anything of another origin. */
export async function openPage(url, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 1000 }, ...options });
  const [problems, questions] = [[], []];
  later({ close: () => page.close().then(() => expect(problems).toEqual([])) });
  page.setDefaultTimeout(15_000);
  page.on('pageerror', (error) => problems.push(error.message));
  page.on(
    'request',
    (request) => request.url().startsWith(new URL(url).origin) || problems.push(request.url()),
  );
  page.on('dialog', (dialog) => questions.push(dialog.message()) && dialog.accept());
  await page.goto(url);
  return Object.assign(page, { questions, button: (name) => page.getByRole('button', { name }) });
}

/** Starts test/ops/dashboard-main.ts, or another program that sends its URL in the same way. */
export async function serve(setUp = {}, program = 'dist/test/ops/dashboard-main.js', cwd?) {
  const child = fork(program, [JSON.stringify({ token: TOKEN, ...setUp })], { execArgv: [], cwd });
  later({ close: () => child.kill('SIGKILL') });
  const [origin] = await once(child, 'message');
  return { child, origin, url: `${origin}/cron#${TOKEN}` };
}

export async function expectAccessible(page) {
  await page.evaluate(readFileSync('node_modules/axe-core/axe.min.js', 'utf8'));
  const { violations, passes } = await page.evaluate('axe.run()');
  expect(violations.map(({ id, nodes }) => `${id}: ${nodes[0].html}`)).toEqual([]);
  expect(passes.length).toBeGreaterThan(10);
}
