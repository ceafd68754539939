import { expect, test } from '@jest/globals';
import { Cron, ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import { CronTime } from 'cron';
import { boot, later } from '../../../../test/support/fixtures.js';
import { second } from '../../../../test/support/simulated-fleet.js';
import { World } from '../../../../test/support/simulation.js';
import { ExclusiveCron } from '../index.js';

/** Instances of an app with one decorated job, of every 10 s. */
function apps() {
  const world = new World();
  const ticks = [];
  async function deploy(name, { className = 'Reports', cron = {}, options, imports } = {}) {
    class Service {
      @Cron('*/10 * * * * *', cron)
      @ExclusiveCron('job', '30s')
      async run(run) {
        ticks.push(second(run.scheduledAt));
        return name;
      }
    }
    Object.defineProperty(Service, 'name', { value: className });
    const booted = await boot(
      { ...world.instance(name).options, ...options },
      { imports, providers: [Service] },
    );
    later({ close: () => world.finish(booted.app.close()) });
    return { ...booted, service: booted.app.get(Service), status: async () => (await booted.jobs.list())[0] };
  }
  return { world, ticks, deploy };
}

test('setTime on one instance changes the schedule of all, although another booted later', async () => {
  const { world, ticks, deploy } = apps();
  const first = await deploy('first');
  await deploy('second');
  await world.advance(1000);
  first.app.get(SchedulerRegistry).getCronJob('job').setTime(new CronTime('15,45 * * * * *'));
  await world.advance(60_000);
  expect(ticks).toEqual([15, 45]);
});

test('a class that is renamed costs the instance that loses its ticks one line', async () => {
  const { world, ticks, deploy } = apps();
  await deploy('old');
  const { said } = await deploy('new', { className: 'Renamed' });
  await world.advance(60_000);
  expect([ticks.length, said('error').length]).toEqual([6, 1]);
});

test('a job that is deployed as disabled shows so, and is overdue only once an instance would run it', async () => {
  const { world, deploy } = apps();
  const old = await deploy('old');
  const fresh = await deploy('new', { cron: { disabled: true } });
  expect(await fresh.status()).toMatchObject({ disabled: false, instances: ['old'] });
  await world.finish(old.app.close());
  await world.advance(300_000, 1000);
  expect(await fresh.status()).toMatchObject({ disabled: true, overdue: false, nextTick: undefined });
  await world.finish(fresh.app.close());
  const operator = await boot(world.instance('operator').options);
  expect(await operator.jobs.list()).toMatchObject([{ disabled: false, overdue: true, instances: [] }]);
});

test.each([[[]], [[ScheduleModule.forRoot()]]])(
  'runJobs: false runs no tick, with or without ScheduleModule, and a direct call takes the lock',
  async (imports) => {
    const { world, ticks, deploy } = apps();
    const script = await deploy('script', { options: { runJobs: false }, imports });
    await world.advance(30_000);
    expect(ticks).toEqual([]);
    expect(await script.service.run()).toBe('script');
    expect(await script.jobs.history('job')).toMatchObject([{ outcome: 'succeeded', manual: true }]);
  },
);

test('a job that a script called before any worker had it owes no tick from before that', async () => {
  const { world, deploy } = apps();
  await (await deploy('script', { options: { runJobs: false } })).service.run();
  const worker = await deploy('worker');
  await world.advance(10_000);
  expect((await worker.jobs.history('job')).map(({ outcome }) => outcome)).toEqual([
    'succeeded',
    'succeeded',
  ]);
});

test('the error for a missing ScheduleModule names runJobs', async () => {
  await expect(apps().deploy('script', { imports: [] })).rejects.toThrow(
    /runJobs: false or LOCK_RUN_JOBS=false/,
  );
});

test('fireOnTick on an instance that runs no jobs has another run it', async () => {
  const { world, deploy } = apps();
  await deploy('worker');
  const api = await deploy('api', { options: { runJobs: false } });
  await api.app.get(SchedulerRegistry).getCronJob('job').fireOnTick();
  await world.advance(1000);
  expect(await api.jobs.history('job')).toMatchObject([{ instance: 'worker', manual: true }]);
});

test('nextDates follows setTime at once, and reschedule', async () => {
  const { app, jobs } = await apps().deploy('one');
  const entry = app.get(SchedulerRegistry).getCronJob('job');
  entry.setTime(new CronTime('15,45 * * * * *'));
  expect(entry.nextDates(2).map(second)).toEqual([15, 45]);
  await jobs.reschedule('job', { cron: '0 8 L * *', timeZone: 'Europe/Warsaw' });
  expect(entry.nextDate().toISO()).toBe('2027-03-31T08:00:00.000+02:00');
});

test("@Cron takes L, and a job that calls another job's method still hands over", async () => {
  const world = new World('2027-03-31T23:59:58Z');
  class Service {
    @Cron('59 59 23 L * *', { timeZone: 'UTC' })
    @ExclusiveCron('outer', '30s')
    outer() {
      return this.inner();
    }

    @Cron('0 0 * * 1#1')
    @ExclusiveCron('inner', '30s')
    async inner(run?) {
      for (;;) await world.sleep(500).then(() => run.checkpoint(1));
    }
  }
  const { app, events } = await boot(world.instance('one').options, { providers: [Service] });
  await world.advance(2000);
  await world.finish(app.close());
  expect(events.at(-1)).toMatchObject({ key: 'outer', status: 'handed-over' });
});
