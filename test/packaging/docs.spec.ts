import { beforeAll, expect, test } from '@jest/globals';
import ts from 'typescript';
import { spawnSync } from 'node:child_process';
import { existsSync, globSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { PostgresServer, sql } from '../../libs/dev-servers/src/index.js';
import { compileExamples, pagesIn } from '../support/examples.js';
import { later } from '../support/fixtures.js';

const pages = pagesIn('.');
let compiled;
beforeAll(() => void (compiled = compileExamples(pages, 'examples')));

test('every example compiles', () => {
  expect([compiled.errors, compiled.status]).toEqual(['', 0]);
  expect(compiled.files.length).toBeGreaterThan(10);
});

test('a job whose first parameter is not the run does not compile', () => {
  const page = 'test/packaging/fixtures/job-signatures.md';
  const wrongLines = compileExamples([page], 'job-signatures').errors.match(/^\S+\.ts\(\d+/gm);
  expect(wrongLines.map((error) => error.replace(/.*\(/, ''))).toEqual(['2', '3']);
});

test('every link leads to a file', () => {
  const links = pages.flatMap((page) =>
    [...readFileSync(page, 'utf8').matchAll(/]\((?!http|#)([^)#]+)/g)].map(([, target]) =>
      join(dirname(page), target),
    ),
  );
  expect(links.filter((link) => !existsSync(link))).toEqual([]);
  expect(pages.slice(1).filter((page) => !links.includes(page))).toEqual([]);
});

test("the breaker example stops with the lock, and counts only the other service's failures", () => {
  const example = compiled.files.find((file) => readFileSync(file, 'utf8').includes('function chargeOrder'));
  const program = `
    import { NestFactory } from '@nestjs/core';
    import { DistributedLockService } from 'nestjs-exclusive-cron';
    import { LockTester, LockTestingModule } from 'nestjs-exclusive-cron/testing';
    import { chargeOrder } from ${JSON.stringify(example)};
    const app = await NestFactory.createApplicationContext(LockTestingModule.forRoot(), { logger: false });
    const attempt = (charge) => chargeOrder(app.get(DistributedLockService), '7', charge).catch((error) => error.constructor.name);
    const loseLock = (signal) => app.get(LockTester).loseLease('order:7').then(() => signal.throwIfAborted());
    const fail = () => Promise.reject(new RangeError());
    const results = [];
    for (const charge of [loseLock, loseLock, loseLock, async () => 'paid', fail, fail, fail, async () => 'paid']) results.push(await attempt(charge));
    console.log(results.join());`;
  const { stdout, stderr } = spawnSync(process.execPath, ['--input-type=module', '-e', program], {
    encoding: 'utf8',
  });
  expect(stdout + stderr).toBe(
    `${'LockLostError,'.repeat(3)}paid,${'RangeError,'.repeat(3)}BrokenCircuitError\n`,
  );
});

test('the fees example charges each account once, through a failure before a checkpoint and a shutdown', async () => {
  const { url } = later(await PostgresServer.start());
  await sql(
    url,
    'CREATE TABLE accounts AS SELECT id, 100 AS balance, 1 AS fee FROM generate_series(1, 500) id',
  );
  const example = compiled.files.find((file) => readFileSync(file, 'utf8').includes('function chargeFees'));
  const program = `
    import { NestFactory } from '@nestjs/core';
    import { ExclusiveJobsService } from 'nestjs-exclusive-cron';
    import { LockTester, LockTestingModule } from 'nestjs-exclusive-cron/testing';
    import { DataSource } from 'typeorm';
    import { chargeFees } from ${JSON.stringify(example)};
    const dataSource = await new DataSource({ type: 'postgres', url: ${JSON.stringify(url)} }).initialize();
    const app = await NestFactory.createApplicationContext(LockTestingModule.forRoot(), { logger: false });
    const [jobs, tester] = [app.get(ExclusiveJobsService), app.get(LockTester)];
    jobs.events.subscribe(({ status }) => {
      if (status !== 'started') console.log(status);
      if (status === 'succeeded') void dataSource.destroy();
    });
    function handler(run) {
      console.log('from', run.resumeFrom);
      async function checkpoint(part) {
        if (part === 30 && run.attempt === 1) throw new Error('after the commit');
        if (part === 60) void tester.deliverShutdown('fees');
        await run.checkpoint(part);
      }
      return chargeFees(dataSource, { ...run, checkpoint });
    }
    await jobs.register({ key: 'fees', ttl: '30s', every: '1h', retries: 1, handler });
    await tester.fireTick('fees');
    await tester.advance('1s');`;
  const { stdout, stderr } = spawnSync(process.execPath, ['--input-type=module', '-e', program], {
    encoding: 'utf8',
    timeout: 30_000,
  });
  expect(stdout + stderr).toBe('from undefined\nfailed\nfrom 29\nhanded-over\nfrom 60\nsucceeded\n');
  expect(await sql(url, 'SELECT DISTINCT balance FROM accounts')).toEqual([{ balance: 99 }]);
});

/** The strings and the names of errors in a piece of code, without its comments and other names. */
function textsIn(node, found = []) {
  if (ts.isStringLiteral(node) || ts.isTemplateLiteralToken(node)) found.push(node.text);
  if (ts.isClassDeclaration(node) && node.name.text.endsWith('Error')) found.push(node.name.text);
  ts.forEachChild(node, (child) => void textsIn(child, found));
  return found;
}

test('every message that the troubleshooting page quotes is in the source', () => {
  const source = globSync('libs/lock/src/**/*.ts', { exclude: ['**/*.spec.ts', '**/*.generated.ts'] })
    .flatMap((file) => textsIn(ts.createSourceFile(file, readFileSync(file, 'utf8'), ts.ScriptTarget.Latest)))
    .join('\n');
  const firstCells = readFileSync('docs/troubleshooting.md', 'utf8').match(/^\|[^|]+/gm);
  const quoted = firstCells.flatMap((cell) => [...cell.matchAll(/`([^`]+)`/g)].map(([, text]) => text));
  expect(quoted.length).toBeGreaterThan(60);
  expect(quoted.filter((text) => !source.includes(text))).toEqual([]);
});
