// One contender in a process of its own, so that none inherits another's compiled code or garbage.
import { Controller, Module, Param, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { setTimeout as sleep } from 'node:timers/promises';
import { Link } from '../support/proxy.js';
import { openContender } from './contenders.js';
import { throughput, timed } from './measure.js';
import { handlerApp, schedulers } from './schedulers.js';

let contender;
let fill;
const starts = [];
const now = () => performance.timeOrigin + performance.now();

function heap() {
  globalThis.gc();
  return process.memoryUsage().heapUsed;
}

/** Of this process, in microseconds. */
function cpuTime() {
  const { user, system } = process.cpuUsage();
  return user + system;
}

const tasks = {
  async open({ name, url, retry }) {
    contender = await openContender(name, url, retry);
  },

  throughput({ work, callers, duration }) {
    const call = contender[work];
    return throughput(
      work === 'withLock' || work === 'decorator' ? call : async (key) => (await call(key))(),
      callers,
      duration,
    );
  },

  /** A Nest app with two routes that differ only in the lock. Gives its port. */
  async serve() {
    @Controller()
    class OrdersController {
      @Post('plain/:id')
      async plain(@Param('id') _id: string) {}

      @Post('locked/:id')
      async locked(@Param('id') id: string) {
        await contender.decorator(`order:${id}`);
      }
    }
    @Module({ controllers: [OrdersController] })
    class AppModule {}
    const app = await NestFactory.create(AppModule, { logger: false });
    return (await app.listen(0, '127.0.0.1')).address().port;
  },
  cpu: cpuTime,

  async contend({ callers, duration }) {
    const waits = [];
    const end = performance.now() + duration;
    let inTime = 0;
    const caller = async () => {
      while (performance.now() < end) {
        const asked = performance.now();
        const release = await contender.lock('hot');
        waits.push(performance.now() - asked);
        inTime += Number(performance.now() < end);
        await sleep(1);
        await release();
      }
    };
    await Promise.all(Array.from({ length: callers }, caller));
    return { waits, inTime };
  },

  async hold({ count, duration }) {
    const before = heap();
    const releases = [];
    while (releases.length < count) {
      releases.push(
        ...(await Promise.all(
          Array.from({ length: 1000 }, (_, index) => contender.lock(`held:${releases.length + index}`)),
        )),
      );
    }
    const bytes = (heap() - before) / count;
    const cpuBefore = cpuTime();
    await sleep(duration);
    return { bytes, cpu: (cpuTime() - cpuBefore) / 1e6, lost: count - (await contender.countHeld()) };
  },

  async schedule(job) {
    fill = await schedulers[job.name](job, (key, tick) => starts.push({ key, tick, delay: now() - tick }));
  },
  async fill(times) {
    await fill?.(times);
  },

  /** Boots with the stored schedules that are there, and then does nothing for `idleFor`. */
  async load({ url, prefix, idleFor }) {
    await (await handlerApp(url, () => {}, 'warm-up')).app.close();
    const before = heap();
    const boot = await timed(() => handlerApp(url, () => {}, prefix));
    await sleep(3000);
    const bytes = heap() - before;
    await sleep(1000);
    const cpuBefore = cpuTime();
    await sleep(idleFor);
    return { boot, bytes, idle: (cpuTime() - cpuBefore) / 1000 };
  },
  starts: () => starts,

  /** A link that delays one direction by a timer's millisecond. */
  async delay({ port }) {
    return Object.assign(await Link.to(port), { delay: 0.5, oneWay: true }).port;
  },
};

process.on('disconnect', () => process.exit());
process.on('message', async ({ task, ...args }) => process.send({ result: await tasks[task](args) }));
process.send({});
