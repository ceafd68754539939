import { expect, test } from '@jest/globals';
import { STORES } from '../faults/stores.js';
import { boot, expectSafe, fleetOf, later } from '../support/fixtures.js';
import { until } from '../support/until.js';

const STEPS = 1000;
const RESTARTS = 20;
/** Each attempt gets through its share quickly and then slows down, so the job outlasts the restarts on any machine. */
const JOB = { key: 'job', ttl: '30s', cron: '0 0 29 2 *', steps: STEPS, quickSteps: 48, duration: 200 };

test.each(Object.keys(STORES))(
  'on %s, 1,000 steps under 20 restarts of their holder are each done once, with no pause over a second',
  async (store) => {
    const { url } = later(await STORES[store]());
    const fleet = await fleetOf({ options: { url }, jobs: [JOB] }).startAll();
    const { jobs } = await boot({ url, runJobs: false });
    await until(() =>
      jobs.trigger('job').then(
        () => true,
        () => false,
      ),
    );

    for (let restart = 0; restart < RESTARTS; restart++) {
      await fleet.start(`pod-${restart}`);
      const holder = await until(() => fleet.of('start')[restart]);
      await fleet.stop(holder.by, 'SIGTERM');
    }
    await until(() => fleet.of('succeeded').length);

    const steps = fleet.of('step');
    expect(steps.map(({ step }) => step)).toEqual(Array.from({ length: STEPS }, (_, index) => index + 1));
    expect(fleet.of('handed-over')).toHaveLength(RESTARTS);
    const pauses = steps.slice(1).map(({ at }, index) => at - steps[index].at);
    expect(Math.max(...pauses)).toBeLessThan(1000);
    expectSafe(fleet);
  },
  180_000,
);
