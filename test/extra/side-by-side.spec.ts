// These build each release from git, so they need the repository's history.
import { describe, expect, test } from '@jest/globals';
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { commitOnce } from 'nestjs-exclusive-cron';
import { PostgresServer } from '../../libs/dev-servers/src/index.js';
import { INSTANCE_FAULTS } from '../faults/nemesis.js';
import { STORES } from '../faults/stores.js';
import { trial } from '../faults/trial.js';
import { outcomeOf, runOf } from '../support/commit-cases.js';
import { compileExamples, pagesIn } from '../support/examples.js';
import { expectSafe, fleetOf, later } from '../support/fixtures.js';
import { buildCommit, libraryIn, RELEASES } from '../support/release.js';
import { commitStep } from '../upgrade/scenario.js';

/** Those that the old instances can stand. */
const FAULTS = [
  ...Object.keys(INSTANCE_FAULTS),
  'flush',
  'restart empty',
  'failover',
  'crash server',
  'freeze server',
];

describe.each(RELEASES)('beside %s', (release) => {
  const stores = ['redis', 'cluster', 'quorum', 'postgres'];

  test("commitOnce honours the other version's marks and fence, both ways and under any prefix", async () => {
    const { url } = later(await PostgresServer.start());
    const { commitOnce: released } = await import(libraryIn(buildCommit(release)));
    const by = (version, daysAgo, token) =>
      outcomeOf(commitStep(version, url, runOf(daysAgo, token, { commitScope: { prefix: 'shop' } }), 'step'));
    expect([await by(released, 3, 10), await by(commitOnce, 3, 11), await by(commitOnce, 2, 9)]).toEqual([
      'committed',
      'already-committed',
      'stale-token',
    ]);
    expect([await by(commitOnce, 2, 20), await by(released, 2, 21), await by(released, 1, 19)]).toEqual([
      'committed',
      'already-committed',
      'stale-token',
    ]);
  });

  test.each(stores)(
    'under faults on %s no tick repeats, no runs overlap and no lock has two holders',
    async (store) => {
      const beside = libraryIn(buildCommit(release));
      const { violations, notes } = await trial({ store, seed: 12, seconds: 12, beside, only: FAULTS });
      expect(violations).toEqual([]);
      for (const instance of ['a', 'b']) {
        const worked = notes
          .filter(({ type, by }) => type === 'write' && by === instance)
          .map(({ key }) => key);
        expect(worked).toContain('x');
        expect(notes).toContainEqual(expect.objectContaining({ type: 'start', by: instance }));
      }
    },
    120_000,
  );

  test.each(stores)("on %s each version obeys the other's commands and reads its history", async (name) => {
    const { url } = later(await STORES[name]());
    const builds = { old: buildCommit(release), new: '.' };
    const fleet = fleetOf({ options: { url }, jobs: [{ key: 'job', ttl: 2000, every: 500 }] });
    for (const [worker, operator] of [
      ['old', 'new'],
      ['new', 'old'],
    ]) {
      const cli = async (...args) => {
        const main = fileURLToPath(libraryIn(builds[operator], 'ops/cli/main.js'));
        const env = { LOCK_URL: url };
        return JSON.parse(
          (await promisify(execFile)(process.execPath, [main, ...args, '--json'], { env })).stdout,
        );
      };
      await fleet.start(worker, { library: libraryIn(builds[worker]) });
      await fleet.next('end');
      await cli('pause', 'job');
      await fleet.next('skipped', ({ reason }) => reason === 'paused');
      await Promise.all([fleet.next('succeeded'), cli('trigger', 'job')]);
      await Promise.all([fleet.next('succeeded'), cli('resume', 'job')]);
      expect(await cli('history', 'job', '--limit', '100')).toEqual(
        expect.arrayContaining([
          expect.objectContaining({ outcome: 'paused' }),
          expect.objectContaining({ outcome: 'succeeded', instance: worker, manual: true }),
        ]),
      );
      await fleet.stop(worker, 'SIGTERM');
    }
    expectSafe(fleet);
  });

  test("the examples in its docs compile against today's code", () => {
    const { errors, status, files } = compileExamples(pagesIn(buildCommit(release)), `examples-${release}`);
    expect([errors, status]).toEqual(['', 0]);
    expect(files.length).toBeGreaterThan(10);
  });
});
