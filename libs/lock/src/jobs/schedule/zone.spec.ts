import { expect, test } from '@jest/globals';
import { execFileSync } from 'node:child_process';
import { libraryIn } from '../../../../../test/support/release.js';

/** A process reads `TZ` once, so each machine is a process of its own. */
function onMachine(TZ, expression) {
  const code = `import { parseSchedule, scheduleOf } from '${libraryIn('.', 'jobs/schedule/schedule.js')}';
    const firstTick = (schedule) => new Date(schedule.next(Date.parse('2027-03-01'))).toISOString();
    console.log(JSON.stringify(${expression}));`;
  return JSON.parse(execFileSync(process.execPath, ['--input-type=module', '-e', code], { env: { TZ } }));
}

test.each([
  ['Asia/Tokyo', '2027-03-01T00:30:00.000Z'],
  ['UTC+3', '2027-03-01T12:30:00.000Z'],
  ['JST-9', '2027-03-01T00:30:00.000Z'],
  ['', '2027-03-01T09:30:00.000Z'],
  ['Nowhere/Land', '2027-03-01T09:30:00.000Z'],
])('a schedule that is stored under TZ=%p has the same ticks on another machine', (TZ, tick) => {
  const spec = onMachine(TZ, `parseSchedule({ cron: '30 9 * * *' }, 'a test').spec`);
  expect(onMachine('America/Lima', `firstTick(scheduleOf(${JSON.stringify(spec)}))`)).toBe(tick);
});
