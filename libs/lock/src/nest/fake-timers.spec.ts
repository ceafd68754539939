import { afterEach, expect, jest, test } from '@jest/globals';
import { Cron } from '@nestjs/schedule';
import { boot } from '../../../../test/support/fixtures.js';
import { ExclusiveCron } from '../index.js';

afterEach(() => void jest.useRealTimers());

test.each([0, 1, 400, 5000, 9999])(
  "on the memory store, ticks follow jest's fake timers from %i ms after a tick",
  async (offset) => {
    const now = Date.UTC(2027, 0, 1) + offset;
    const ticks = [];
    class Jobs {
      @Cron('*/10 * * * * *')
      @ExclusiveCron('job', '30s')
      work({ scheduledAt }) {
        ticks.push(scheduledAt - now + offset);
      }
    }
    jest.useFakeTimers({ now });
    const { app, said } = await boot({ url: 'memory:' }, { providers: [Jobs] });
    await jest.advanceTimersByTimeAsync(10_000);
    expect(ticks).toEqual([10_000]);
    await jest.advanceTimersByTimeAsync(20_000);
    expect(ticks).toEqual([10_000, 20_000, 30_000]);
    // Either order of tearing down must work.
    if (offset % 2 === 1) jest.useRealTimers();
    await app.close();
    expect(said('error')).toEqual([]);
  },
);
