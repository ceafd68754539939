import { boot } from './fixtures.js';
import { World } from './simulation.js';

export const START = Date.parse('2027-03-01T00:00:00Z');
export const second = (date) => (Number(date) - START) / 1000;

/** A variable that is given as undefined is unset. */
async function withEnv(variables, work) {
  const before = process.env;
  process.env = { ...before, ...variables };
  try {
    return await work();
  } finally {
    process.env = before;
  }
}

/** Instances of one job that runs every 10 s, on a clock that starts half a second into the minute. */
export function fleet(job = {}) {
  const world = new World();
  const runs = [];
  /** `env` are its environment variables. `changes` override the job's settings, and `job: false` leaves it out. */
  async function join(name, { skew = 0, mode = 'ok', options = {}, env = {}, ...changes } = {}) {
    const instance = world.instance(name, skew);
    instance.link.mode = mode;
    const app = await withEnv(env, () => boot({ ...instance.options, ...options }));
    const { body, ...settings } = { ...job, ...changes };
    const handler = (run) => {
      runs.push({
        by: name,
        tick: second(run.scheduledAt),
        at: second(world.clock.wall()),
        attempt: run.attempt,
        run,
      });
      return body?.(run, world);
    };
    const every = settings.cron ? undefined : '10s';
    if (changes.job !== false) {
      await app.jobs.register({ key: 'job', ttl: '3s', every, ...settings, handler });
    }
    const kill = () => Object.assign(instance.link, { mode: 'down' }) && instance.freeze();
    const history = async () =>
      (await app.jobs.history('job'))
        .reverse()
        .map(
          ({ outcome, scheduledAt, until }) =>
            `${outcome} ${second(scheduledAt)}${until > scheduledAt ? `-${second(until)}` : ''}`,
        );
    const close = app.app.close.bind(app.app);
    let closing;
    /** As SIGTERM. It ends only as the test moves time. */
    const terminate = () => (closing ??= close());
    // A body that waits on the test's clock would otherwise keep close() waiting.
    app.app.close = () =>
      Promise.all([terminate(), Promise.resolve(instance.thaw()), world.clock.advance(25_000)]);
    const status = async () => (await app.jobs.list({ keys: ['job'] }))[0];
    return { ...instance, ...app, kill, terminate, history, status, leave: () => app.jobs.unregister('job') };
  }
  return { world, runs, join, ticks: () => runs.map(({ tick }) => tick) };
}
