import { NestFactory } from '@nestjs/core';
import { ExclusiveJobsService, LockModule } from 'nestjs-exclusive-cron';
import { sql, waitUntil } from '../../libs/dev-servers/src/index.js';
import type { Instance } from './instance.js';

const JOB = 'message-cleanup';
/** How many messages the job gets through in a second, at most. */
const PACE = 4000;

interface Stage {
  env: { LOCK_URL: string; DATABASE_URL: string };
  fleet: Set<Instance>;
  start: (name: string) => Instance;
  /** In milliseconds. The run is made long enough for this machine to boot the new instances. */
  bootTime: number;
}

/** Replaces every instance while a long job runs, and says whether that one run finished its work. */
export async function deployDuringLongRun({ env, fleet, start, bootTime }: Stage): Promise<boolean> {
  const messages = PACE * Math.ceil(3 + (3 * bootTime) / 1000);
  console.log(`\nNow a deploy, while a long job deletes ${messages} old messages.\n`);
  await sql(
    env.DATABASE_URL,
    `INSERT INTO messages (body, sent_at) SELECT 'Still for sale?', '2000-01-01' FROM generate_series(1, ${messages})`,
  );
  const operator = await NestFactory.createApplicationContext(
    LockModule.forRoot({ url: env.LOCK_URL, prefix: 'lock', runJobs: false }),
    { logger: false },
  );
  const jobs = operator.get(ExclusiveJobsService);
  const status = async () => (await jobs.list({ keys: [JOB] }))[0];
  const show = (instance: Instance) => instance.show(/messages|message-cleanup.* attempt/);
  for (const instance of fleet) show(instance);

  await jobs.trigger(JOB);
  await waitUntil(
    () => 'the job to report progress',
    async () => (await status()).progress,
  );
  for (const old of Array.from(fleet)) {
    const fresh = show(start(`${old.name}2`));
    await fresh.ready;
    fleet.add(fresh).delete(old);
    console.log(`\n  ${fresh.name} is up: SIGTERM to ${old.name}\n`);
    await old.stop('SIGTERM');
  }
  const isIdle = async () => {
    const { holder, waiting } = await status();
    return !holder && waiting.length === 0;
  };
  await waitUntil(() => 'the job to end', isIdle, 10 * (messages / PACE) * 1000);

  const history = await jobs.history(JOB);
  await operator.close();
  const handover = history.find(({ outcome }) => outcome === 'handed-over');
  const last = history.find(({ scheduledAt }) => Number(scheduledAt) === Number(handover?.scheduledAt));
  const left = await sql(env.DATABASE_URL, 'SELECT FROM messages LIMIT 1');
  const finished = last?.outcome === 'succeeded' && left.length === 0;
  console.log(
    finished
      ? `\nEvery instance was replaced, and the run finished on ${last.instance}.`
      : '\nThe run was not handed over and finished.',
  );
  return finished;
}
