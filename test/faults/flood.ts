// Ten times each stated limit. Run under a memory cap, it prints how many calls were refused for each.
import { NestFactory } from '@nestjs/core';
import { DistributedLockService, ExclusiveJobsService, LockModule } from 'nestjs-exclusive-cron';

const app = await NestFactory.createApplicationContext(
  LockModule.forRoot({ url: 'memory:', storeTimeout: '1m', shutdownTimeout: 1 }),
  { logger: false },
);
const [locks, jobs] = [app.get(DistributedLockService), app.get(ExclusiveJobsService)];
Error.stackTraceLimit = 0;

async function flood(count, call) {
  let refused = 0;
  const refuse = (error) =>
    void (refused += Number(error.reason === 'overloaded' || error.code === 'LOCK_CONFIG'));
  for (let index = 0; index < count; index++) {
    (async () => call(index))().catch(refuse);
    if (index % 2000 === 1999 || index === count - 1) await new Promise(setImmediate);
  }
  await new Promise(setImmediate);
  return refused;
}

const floods = {
  waiters: () =>
    locks.acquire('hot', '1h').then(() => flood(1_000_000, () => locks.acquire('hot', '1h', { wait: '1h' }))),
  held: () => flood(2_000_000, (index) => locks.tryAcquire(`key-${index}`, '1h')),
  jobs: () =>
    flood(500_000, (index) => jobs.register({ key: `job-${index}`, ttl: '1m', every: '300d', handler() {} })),
  sizes: () =>
    flood(3, (index) =>
      locks.tryAcquire(
        ['k'.repeat(5120), Array.from({ length: 10_000 }, (_, key) => `${key}`), 'key'][index],
        '1s',
        { limit: index === 2 ? 10_000 : 1 },
      ),
    ),
};
console.log(await floods[process.argv[2]]());
process.exit();
