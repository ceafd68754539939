import { JobHandler } from 'nestjs-exclusive-cron';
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

/** Instances on a clock that starts half a second into the minute, and the runs that they make. */
function simulatedFleet() {
  const world = new World();
  const runs = [];
  const noteRun = (by, run) =>
    runs.push({
      by,
      tick: second(run.scheduledAt),
      at: second(world.clock.wall()),
      attempt: run.attempt,
      run,
    });

  /** `env` are its environment variables. */
  async function bootInstance(name, { skew = 0, mode = 'ok', options = {}, env = {}, providers = [] }) {
    const instance = world.instance(name, skew);
    instance.link.mode = mode;
    const app = await withEnv(env, () => boot({ ...instance.options, ...options }, { providers }));
    const kill = () => Object.assign(instance.link, { mode: 'down' }) && instance.freeze();
    const close = app.app.close.bind(app.app);
    let closing;
    /** As SIGTERM. It ends only as the test moves time. */
    const terminate = () => (closing ??= close());
    // A body that waits on the test's clock would otherwise keep close() waiting.
    app.app.close = () =>
      Promise.all([terminate(), Promise.resolve(instance.thaw()), world.clock.advance(25_000)]);
    return { ...instance, ...app, kill, terminate };
  }
  return { world, runs, noteRun, bootInstance, ticks: () => runs.map(({ tick }) => tick) };
}

/** Instances of one job that runs every 10 s. */
export function fleet(job = {}) {
  const { world, runs, noteRun, bootInstance, ticks } = simulatedFleet();
  /** `changes` override the job's settings, and `job: false` leaves it out. */
  async function join(name, { skew, mode, options, env, ...changes } = {}) {
    const app = await bootInstance(name, { skew, mode, options, env });
    const { body, ...settings } = { ...job, ...changes };
    const handler = (run) => {
      noteRun(name, run);
      return body?.(run, world);
    };
    const every = settings.cron ? undefined : '10s';
    if (changes.job !== false) {
      await app.jobs.register({ key: 'job', ttl: '3s', every, ...settings, handler });
    }
    const history = async () =>
      (await app.jobs.history('job'))
        .reverse()
        .map(
          ({ outcome, scheduledAt, until }) =>
            `${outcome} ${second(scheduledAt)}${until > scheduledAt ? `-${second(until)}` : ''}`,
        );
    const status = async () => (await app.jobs.list({ keys: ['job'] }))[0];
    return { ...app, history, status, leave: () => app.jobs.unregister('job') };
  }
  return { world, runs, join, ticks };
}

export const keysUpTo = (count) => Array.from({ length: count }, (_, index) => `seller:${index}`);

/** Instances with the handler `digest`, unless `handler` names another or is false. */
export function storedFleet({ body, ...handlerOptions } = {}) {
  const { world, runs, noteRun, bootInstance, ticks } = simulatedFleet();
  function join(name, { handler = 'digest', providers = [], ...instance } = {}) {
    class Digests {
      @JobHandler(handler, '3s', handlerOptions)
      send(run) {
        noteRun(name, run);
        return body?.(run, { sleep: (delay) => world.sleep(delay) });
      }
    }
    return bootInstance(name, { ...instance, providers: handler ? [Digests, ...providers] : providers });
  }
  return { world, runs, join, ticks };
}
