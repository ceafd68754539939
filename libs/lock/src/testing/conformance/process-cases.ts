import assert from 'node:assert/strict';
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import type { LockModuleOptions } from '../../config/options.js';
import type { CronRun } from '../../jobs/run/cron-run.js';
import { type Cases, Rig, until } from './rig.js';

const INCREMENTS = 40;
const CRASHING_JOB = { key: 'crashing', ttl: 1000, cron: '0 0 29 2 *', onCrash: 'rerun' } as const;

interface Task {
  prefix: string;
  url?: string;
  /** Increment this file under the lock; without it, hold a lock and a job until killed. */
  counter?: string;
}

/** What the suite's child processes run. */
export async function conformanceChild(
  { prefix, url, counter }: Task,
  options: () => LockModuleOptions = () => ({ url }),
): Promise<void> {
  const { locks, jobs } = await new Rig({ options }, prefix).boot(`child-${process.pid}`);
  process.on('disconnect', () => process.exit(1));
  if (!counter) {
    const { fencingToken } = await locks.acquire('killed', 1000);
    await jobs.register({ ...CRASHING_JOB, handler: () => new Promise(() => process.send!(fencingToken)) });
    return jobs.trigger(CRASHING_JOB.key);
  }
  const increment = async () => writeFile(counter, String(Number(await readFile(counter, 'utf8')) + 1));
  await Promise.all(
    Array.from({ length: INCREMENTS }, () => locks.withLock('counter', '5s', increment, { wait: '30s' })),
  );
  process.exit(0);
}

async function startChild(rig: Rig, counter?: string): Promise<ChildProcess> {
  const task: Task = { prefix: rig.prefix, url: rig.childModule ? undefined : await rig.url(), counter };
  assert.ok(
    task.url ?? rig.childModule,
    'Child processes cannot reach the store: give storeConformance a childModule',
  );
  const program = `
    import { conformanceChild } from 'nestjs-exclusive-cron/testing';
    const { default: options } = process.argv[1] ? await import(process.argv[1]) : {};
    await conformanceChild(JSON.parse(process.env.CONFORMANCE_TASK), options?.default ?? options);`;
  const args = [
    '--input-type=module',
    '-e',
    program,
    rig.childModule ? pathToFileURL(rig.childModule).href : '',
  ];
  return spawn(process.execPath, args, {
    env: { ...process.env, CONFORMANCE_TASK: JSON.stringify(task) },
    stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
  });
}

export const processCases: Cases = {
  async 'three processes lose no update to a counter'(rig) {
    const folder = await mkdtemp(join(tmpdir(), 'conformance-'));
    try {
      const counter = join(folder, 'counter');
      await writeFile(counter, '0');
      const exits = await Promise.all(
        [1, 2, 3].map(async () => (await once(await startChild(rig, counter), 'exit'))[0]),
      );
      assert.deepEqual(exits, [0, 0, 0]);
      assert.equal(await readFile(counter, 'utf8'), String(3 * INCREMENTS));
    } finally {
      await rm(folder, { recursive: true });
    }
  },

  async "a killed holder's lock is freed, and its run is reported and taken over"(rig) {
    const child = await startChild(rig);
    try {
      const [token] = await Promise.race([
        once(child, 'message'),
        once(child, 'exit').then(() => assert.fail('the child process ended')),
      ]);
      const { locks, jobs } = await rig.boot('survivor');
      const runs: CronRun[] = [];
      await jobs.register({ ...CRASHING_JOB, handler: (run) => runs.push(run) });
      assert.equal(await locks.tryAcquire('killed', 1000), null);
      child.kill('SIGKILL');
      assert.ok((await locks.acquire('killed', 1000)).fencingToken > token);
      await until(
        'the tick has run again',
        async () => (await jobs.history(CRASHING_JOB.key))[0].outcome === 'succeeded',
      );
      assert.deepEqual(
        runs.map(({ attempt }) => attempt),
        [2],
      );
      assert.deepEqual(
        (await jobs.history(CRASHING_JOB.key)).map(({ outcome }) => outcome),
        ['succeeded', 'interrupted'],
      );
    } finally {
      child.kill('SIGKILL');
    }
  },
};
