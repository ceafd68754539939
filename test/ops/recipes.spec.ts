import { beforeAll, expect, test } from '@jest/globals';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { promisify } from 'node:util';
import { compileExamples } from '../support/examples.js';
import { later } from '../support/fixtures.js';

let files;
beforeAll(() => void ({ files } = compileExamples(['docs/monitoring.md'], 'monitoring')));
const exampleWith = (name) => JSON.stringify(files.find((file) => readFileSync(file, 'utf8').includes(name)));

async function standIn() {
  const requests = [];
  const server = createServer(async (request, response) => {
    requests.push(`${request.url}\n${await text(request)}`);
    response.end('{}');
  });
  await once(later(server).listen(0, '127.0.0.1'), 'listening');
  return { requests, host: `127.0.0.1:${server.address().port}` };
}

/** Runs a program in which `start(metadata)` gives an app on the test clock. */
async function run(program, env = {}) {
  const whole = `
    import { Module } from '@nestjs/common';
    import { NestFactory } from '@nestjs/core';
    import { ExclusiveJobsService } from 'nestjs-exclusive-cron';
    import { LockTester, LockTestingModule } from 'nestjs-exclusive-cron/testing';
    async function start({ options, imports = [], providers, logger = false }) {
      class App {}
      Module({ imports: [LockTestingModule.forRoot({ now: '2027-03-01', instanceId: 'api-1', ...options }), ...imports], providers })(App);
      const app = await NestFactory.createApplicationContext(App, { logger });
      return { app, jobs: app.get(ExclusiveJobsService), tester: app.get(LockTester) };
    }
    ${program}`;
  const options = { env: { ...process.env, NO_COLOR: '1', ...env }, timeout: 40_000 };
  const { stdout, stderr } = await promisify(execFile)(
    process.execPath,
    ['--input-type=module', '-e', whole],
    options,
  );
  return stdout + stderr;
}

test('the dead-man ping comes while all is well, and stops for an overdue job and for an outage', async () => {
  const { requests, host } = await standIn();
  const program = `
    import { DeadManPing } from ${exampleWith('class DeadManPing')};
    const { jobs, tester } = await start({ providers: [DeadManPing] });
    const minute = async (name) => ((process.env.PING_URL = 'http://${host}/' + name), await tester.fireTick('dead-man-ping'));
    await minute('well');
    await jobs.register({ key: 'gone', ttl: '5s', every: '10s', handler() {} });
    jobs.unregister('gone');
    await minute('overdue');
    await jobs.forget('gone');
    await minute('well-again');
    await tester.storeDown();
    await minute('outage');`;
  expect([await run(program), requests]).toEqual(['', ['/well\n', '/well-again\n']]);
});

test('Sentry hears of the start and the end of each run of a job that has a monitor', async () => {
  const { requests, host } = await standIn();
  const program = `
    import * as Sentry from '@sentry/node';
    import { sentryCheckIns } from ${exampleWith('sentryCheckIns =')};
    Sentry.init({ dsn: 'http://key@${host}/1', defaultIntegrations: false });
    const { jobs, tester } = await start({ options: { interceptors: [sentryCheckIns(new Map([['fees', 'nightly-fees']]))] } });
    let runs = 0;
    await jobs.register({ key: 'fees', ttl: '5s', every: '1h', handler: () => runs++ && JSON.parse('') });
    await jobs.register({ key: 'other', ttl: '5s', every: '1h', handler() {} });
    for (const _ of [1, 2]) await tester.fireTick('fees');
    await Sentry.flush(10_000);`;
  expect(await run(program)).toBe('');
  const checkIns = requests
    .filter((body) => body.includes('"check_in"'))
    .map((body) => JSON.parse(body.split('\n').at(-1)));
  const byRun = Map.groupBy(checkIns, (checkIn) => `${checkIn.monitor_slug} ${checkIn.check_in_id}`);
  const ends = [...byRun].map(([name, both]) => [
    name.split(' ')[0],
    ...new Set(both.map(({ status }) => status).filter((status) => status !== 'in_progress')),
    both.length,
  ]);
  expect(new Set(ends.map(String))).toEqual(new Set(['nightly-fees,ok,2', 'nightly-fees,error,2']));
});

const FAIL = `
  await jobs.register({ key: 'fees', ttl: '5s', every: '1h', handler() { throw new RangeError('no funds'); } });
  await tester.fireTick('fees');`;

test('under pino a failure is one record, with its job, tick, attempt and stack as fields', async () => {
  const program = `
    import { Logger, LoggerModule } from 'nestjs-pino';
    const { app, jobs, tester } = await start({ imports: [LoggerModule.forRoot()] });
    app.useLogger(app.get(Logger));
    ${FAIL}`;
  expect(
    (await run(program))
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line)),
  ).toEqual([
    expect.objectContaining({
      level: 50,
      msg: 'Job "fees" tick 2027-03-01T01:00:00.000Z attempt 1 on "api-1": failed',
      job: 'fees',
      tick: '2027-03-01T01:00:00.000Z',
      attempt: 1,
      err: expect.objectContaining({ stack: expect.stringMatching(/^RangeError: no funds\n +at /) }),
    }),
  ]);
});

test("Nest's own logger prints it as a line with the stack, and one that expects text can treat it so", async () => {
  const plain = await run(`const { jobs, tester } = await start({ logger: ['error'] }); ${FAIL}`);
  expect(plain).toMatch(
    /^[^\n]*\[ExclusiveCron\] Job "fees" tick \S+ attempt 1 on "api-1": failed\nRangeError: no funds\n +at /,
  );
  const own =
    "{ log() {}, warn() {}, error: (message) => console.log(typeof message, message.split(' ')[1], '' + message === `${message}`) }";
  expect(await run(`const { jobs, tester } = await start({ logger: ${own} }); ${FAIL}`)).toBe(
    'object "fees" true\n',
  );
});
