import { expect, test } from '@jest/globals';
import { CronTime } from 'cron';
import * as fc from 'fast-check';
import { execFileSync } from 'node:child_process';
import { buildCommit, libraryIn } from '../../../../../test/support/release.js';
import { parseSchedule } from './schedule.js';

const CLOCK_CHANGES = [
  ['Europe/Warsaw', '2027-10-31T01:00Z'],
  ['Europe/Warsaw', '2027-03-28T01:00Z'],
  ['Australia/Lord_Howe', '2027-04-03T15:00Z'],
  ['America/Santiago', '2027-09-05T04:00Z'],
  ['America/Santiago', '2027-04-04T03:00Z'],
];

function ticksOrRefusal(parse, { cron: expression, change: [timeZone, date], hours }) {
  try {
    const schedule = parse({ cron: expression, timeZone }, 'a test');
    let time = Date.parse(date) + hours * 3_600_000 - 2000;
    return Array.from({ length: 6 }, () => (time = schedule.next(time)));
  } catch {
    return 'refused';
  }
}

const cron = (expression, timeZone = 'Europe/Warsaw') =>
  parseSchedule({ cron: expression, timeZone }, 'a test');

function ticks(schedule, from, count) {
  let time = Date.parse(from);
  return Array.from({ length: count }, () =>
    new Date((time = schedule.next(time))).toISOString().slice(5, 16),
  );
}

test('a daily 02:30 job runs once on each night that the clocks change', () => {
  expect(ticks(cron('30 2 * * *'), '2027-03-26T12:00Z', 3)).toEqual([
    '03-27T01:30',
    '03-28T01:00',
    '03-29T00:30',
  ]);
  expect(ticks(cron('30 2 * * *'), '2027-10-29T12:00Z', 3)).toEqual([
    '10-30T00:30',
    '10-31T00:30',
    '11-01T01:30',
  ]);
});

test('the second 02:30 is no tick for a process that boots in the repeated hour', () => {
  expect(ticks(cron('30 2 * * *'), '2027-10-31T01:10Z', 1)).toEqual(['11-01T01:30']);
  expect(ticks(cron('30 2 31 10 *'), '2027-01-01T00:00Z', 1)).toEqual(['10-31T00:30']);
});

test("ticks decades past this machine's clock are found", () => {
  expect(new Date(cron('0 0 * 2 1', 'UTC').next(Date.parse('2077-01-01')))).toEqual(new Date('2077-02-01'));
});

test('a job of every half hour runs through both', () => {
  expect(ticks(cron('*/30 * * * *'), '2027-10-30T23:45Z', 5)).toEqual([
    '10-31T00:00',
    '10-31T00:30',
    '10-31T01:00',
    '10-31T01:30',
    '10-31T02:00',
  ]);
});

test('a UTC offset, a date and an interval are schedules too', () => {
  expect(
    ticks(parseSchedule({ cron: '0 0 * * *', utcOffset: -330 }, 'a test'), '2027-01-01T00:00Z', 1),
  ).toEqual(['01-01T05:30']);
  expect([4, 5].map((time) => parseSchedule({ cron: new Date(5) }, 'a test').next(time))).toEqual([
    5,
    Infinity,
  ]);
  expect(parseSchedule({ every: '10s' }, 'a test').next(12_345)).toBe(20_000);
});

test.each([2, -2, 65, -330, 0, 120])('a utcOffset of %i gives the ticks that cron gives', (utcOffset) => {
  const expected = new CronTime('0 9 * * *', null, utcOffset).sendAt().toMillis();
  expect(parseSchedule({ cron: '0 9 * * *', utcOffset }, 'a test').next(Date.now())).toBe(expected);
});

test.each([
  ['61 * * * *', 'UTC'],
  ['0 0 30 2 *', 'UTC'],
  ['* * * * *', 'Mars/Olympus'],
])('%s in %s is refused with its owner', (expression, zone) => {
  expect(() => cron(expression, zone)).toThrow(/of a test is wrong/);
});

test.each([
  ['0 0 L * *', ['02-28', '03-31', '04-30']],
  ['0 0 lw * ?', ['02-26', '03-31', '04-30']],
  ['0 0 0 1W * *', ['03-01', '04-01', '05-03']],
  ['0 0 ? * FRI#2', ['02-12', '03-12', '04-09']],
  ['0 0 1-31 * 5L', ['02-26', '03-26', '04-30']],
  ['0 0 15,L * 0-6', ['02-15', '02-28', '03-15']],
])('%s names days by their place in the month', (expression, days) => {
  expect(ticks(cron(expression, 'UTC'), '2027-02-02', 3)).toEqual(days.map((day) => `${day}T00:00`));
});

test('the last Sunday of March runs once although its time is skipped', () => {
  expect(ticks(cron('30 2 * 3 0L'), '2027-01-01', 2)).toEqual(['03-28T01:00', '03-26T01:00']);
});

test('every expression that the release accepts has the ticks that it had, also when the clocks change', async () => {
  const script = `
    const { parseSchedule } = await import(${JSON.stringify(libraryIn(buildCommit('69bcfb6'), 'jobs/schedule.js'))});
    const ticksOf = ${ticksOrRefusal.toString()};
    console.log(JSON.stringify(JSON.parse(fs.readFileSync(0, 'utf8')).map((one) => ticksOf(parseSchedule, one))));`;
  const field = (low, high, ...names) => {
    const value = fc.integer({ min: low, max: high });
    const item = fc.oneof(
      value.map(String),
      fc.tuple(value, value).map((ends) => ends.sort((a, b) => a - b).join('-')),
      fc
        .tuple(fc.oneof(fc.constant('*'), value), fc.integer({ min: 1, max: high }))
        .map((parts) => parts.join('/')),
      fc.constantFrom(`${low}-${high}`, `${low}-${high - 1}`, `${low}-${high - 2}`, ...names),
    );
    return fc.oneof(fc.constant('*'), fc.array(item, { minLength: 1, maxLength: 2 }).map(String));
  };
  const times = [field(0, 59), field(0, 59), fc.oneof(field(0, 23), field(0, 3))];
  const days = [field(1, 31), field(1, 12, 'jul', 'FEB-oct'), field(0, 7, 'wed', 'mon-FRI', 'sun')];
  const cronText = fc.oneof(
    { weight: 8, arbitrary: fc.tuple(...times, ...days).map((fields) => fields.join(' ')) },
    { weight: 8, arbitrary: fc.tuple(...times.slice(1)).map((fields) => `${fields.join(' ')} * * *`) },
    fc.constantFrom('@yearly', '@weekdays', '@secondly', '@daily', '0 0 31 * *', '0 0 29-31 2,3 *'),
  );
  const asked = fc.record({
    cron: cronText,
    change: fc.constantFrom(...CLOCK_CHANGES),
    hours: fc.integer({ min: -4, max: 2 }),
  });
  const cases = await fc.sample(asked, { seed: 15, numRuns: 1500 });
  const released = JSON.parse(
    execFileSync(process.execPath, ['--input-type=module', '-e', script], {
      input: JSON.stringify(cases),
      encoding: 'utf8',
    }),
  );
  expect(released.filter((result) => result !== 'refused').length).toBeGreaterThan(1400);
  cases.forEach((one, index) =>
    expect([one, ticksOrRefusal(parseSchedule, one)]).toEqual([one, released[index]]),
  );
});

test('the ticks are the same whenever they are asked for', async () => {
  const expressions = [
    '30 2 * * *',
    '0 0 * * *',
    '*/20 1-3 * * *',
    '*/25 * * * *',
    '45 23,1 * * *',
    '15 * * * 0',
  ];
  const offset = fc.integer({ min: -4 * 3_600_000, max: 4 * 3_600_000 });
  await fc.assert(
    fc.property(
      fc.constantFrom(...CLOCK_CHANGES),
      fc.constantFrom(...expressions),
      offset,
      fc.double({ min: 0, max: 0.999, noNaN: true }),
      ([zone, change], expression, start, part) => {
        const schedule = cron(expression, zone);
        const time = Date.parse(change) + start;
        const tick = schedule.next(time);
        const after = schedule.next(tick);
        expect(tick).toBeGreaterThan(time);
        expect(schedule.next(time + (tick - time) * part)).toBe(tick);
        expect(schedule.latest(tick, after + (schedule.next(after) - after) * part)).toBe(after);
      },
    ),
    { seed: 20270102, numRuns: 300 },
  );
});
