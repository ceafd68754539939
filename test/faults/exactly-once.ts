import { NestFactory } from '@nestjs/core';
import { ExclusiveJobsService, LockModule } from 'nestjs-exclusive-cron';
import { PostgresServer, RedisServer, sql } from '../../libs/dev-servers/src/index.js';
import { Fleet } from '../support/fleet.js';
import { sleep } from '../support/until.js';
import { findUnaccounted, findViolations } from './checker.js';
import { seeded } from './nemesis.js';

const JOB = { key: 'count', ttl: 400, every: 300, duration: 120, options: { onCrash: 'rerun' } };

/** A counter that is harmful to increment twice, while its runners are killed and frozen around their commits. */
export async function exactlyOnce(seed, faults) {
  const [redis, postgres] = await Promise.all([RedisServer.start(), PostgresServer.start()]);
  await sql(postgres.url, 'CREATE TABLE counter AS SELECT 0 AS value');
  const options = { url: redis.url, historyLimit: 10_000 };
  const fleet = new Fleet({ options, database: postgres.url, jobs: [JOB] });
  const observer = await NestFactory.createApplicationContext(LockModule.forRoot(options), { logger: false });
  try {
    await fleet.startAll();
    const random = seeded(seed);
    const from = Date.now();
    for (let fault = 0; fault < faults; fault++) {
      const { by } = await fleet.next(random() < 0.4 ? 'committed' : 'start');
      await sleep(random() * 70);
      if (random() < 0.5) {
        await fleet.stop(by);
        await fleet.start(by);
      } else {
        fleet.signal(by, 'SIGSTOP');
        await sleep(300 + random() * 500);
        fleet.signal(by, 'SIGCONT');
      }
    }
    const to = Date.now();
    await fleet.next('succeeded', ({ tick }) => tick > to + 1000);
    await fleet.stopAll('SIGTERM');

    const history = await observer.get(ExclusiveJobsService).history(JOB.key);
    const [{ value }] = await sql(postgres.url, 'SELECT value FROM counter');
    const commits = new Set(
      (await sql(postgres.url, 'SELECT tick FROM exclusive_cron_commits')).map(({ tick }) => Number(tick)),
    );
    const violations = [
      ...(value === commits.size
        ? []
        : [`the counter is ${Number(value)} after ${commits.size} committed ticks`]),
      ...history
        .filter(({ outcome, scheduledAt }) => outcome === 'succeeded' && !commits.has(Number(scheduledAt)))
        .map(({ scheduledAt }) => `succeeded without a commit: ${scheduledAt.toISOString()}`),
      ...findUnaccounted([], history, JOB, from, to).lost,
      ...findViolations(fleet.notes),
    ];
    const refused = history.filter(({ error }) => error?.includes('may not commit')).length;
    return {
      faults,
      counter: value,
      commits: commits.size,
      reruns: history.filter(({ attempt }) => attempt > 1).length,
      refused,
      violations,
    };
  } finally {
    await Promise.all([fleet.close(), observer.close()]);
    await Promise.all([redis.stop(), postgres.stop()]);
  }
}
