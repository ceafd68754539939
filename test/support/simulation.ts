import { MemoryStore } from '../../libs/lock/src/stores/drivers/memory.js';
import { ManualClock } from '../../libs/lock/src/testing/manual-clock.js';
import { SimulatedData } from './simulated-data.js';

/** A link whose behaviour a test sets: `ok`, `down`, `slow`, `lose-reply` or `lose-request`. `losesReplyTo` and `refusesText` are text in a request. */
export function network(target, clock, link) {
  const wait = (delay) => new Promise((resolve) => clock.setTimer(resolve, delay));
  return new Proxy(target, {
    get(_, name) {
      if (name === link.lacks) return undefined;
      if (typeof target[name] !== 'function' || name === 'onWake') {
        return target[name]?.bind?.(target) ?? target[name];
      }
      return async (...args) => {
        const { mode, delay = () => 300 } = link;
        link.calls?.push(JSON.stringify(args));
        const isRefused =
          name === link.refuses || (link.refusesText && JSON.stringify(args).includes(link.refusesText));
        if (mode === 'down' || isRefused) throw new Error('unreachable');
        if (mode === 'lose-request') return new Promise(() => {});
        if (mode === 'slow') await wait(delay());
        const reply = await target[name](...args);
        if (mode === 'slow') await wait(delay());
        const isLost =
          mode === 'lose-reply' || (link.losesReplyTo && JSON.stringify(args).includes(link.losesReplyTo));
        return isLost ? new Promise(() => {}) : reply;
      };
    },
  });
}

/** One memory store and one clock that the test moves, for several instances. */
export class World {
  readonly clock: ManualClock;
  readonly data: SimulatedData;
  /** How far the store's clock has stepped. */
  step = 0;

  constructor(now = '2027-03-01T00:00:00.500Z') {
    this.clock = new ManualClock(Date.parse(now));
    this.data = new SimulatedData(this.clock);
  }

  /** `options` are for LockModule. `freeze` holds the instance's timers, as a blocked event loop would. */
  instance(instanceId, skew = 0) {
    const link = { mode: 'ok' };
    let held;
    const wall = (offset) =>
      Object.assign(Object.create(this.clock), {
        monotonic: () => this.clock.monotonic(),
        wall: () => this.clock.wall() + offset(),
      });
    const clock = Object.assign(
      wall(() => skew),
      {
        setTimer: (callback, delay, routine) => {
          const timer = this.clock.setTimer(
            () => (held ? held.set(timer, callback) : callback()),
            delay,
            routine,
          );
          return timer;
        },
        clearTimer: (timer) => held?.delete(timer) || this.clock.clearTimer(timer),
      },
    );
    return {
      link,
      options: {
        instanceId,
        clock,
        store: network(
          new MemoryStore(
            this.data,
            wall(() => this.step),
          ),
          clock,
          link,
        ),
      },
      freeze: () => void (held ??= new Map()),
      thaw: () => {
        const timers = held ?? new Map();
        held = undefined;
        for (const callback of timers.values()) callback();
      },
    };
  }

  sleep(delay) {
    return new Promise((resolve) => this.clock.setTimer(resolve, delay));
  }

  /** Moves time until the work has ended, and gives its result. */
  async finish(work, limit = 60_000) {
    let ended = false;
    void Promise.allSettled([work]).then(() => (ended = true));
    await this.clock.advance(0);
    for (let waited = 0; !ended; waited += 10) {
      if (waited > limit) throw new Error(`Still not finished after ${limit} ms`);
      await this.clock.advance(10);
    }
    return work;
  }

  /** In steps, so that heartbeats come on time. */
  async advance(duration, stride = 250) {
    for (let left = duration; left > 0; left -= stride) await this.clock.advance(Math.min(left, stride));
  }
}
