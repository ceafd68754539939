import { expect, test } from '@jest/globals';

const DAY = 86_400_000;

export const runOf = (daysAgo, fencingToken, more = {}) => ({
  key: `it's a "job"? \\ $1 :name 🔒`,
  scheduledAt: new Date(Math.floor(Date.now() / DAY - daysAgo) * DAY),
  fencingToken,
  ...more,
});

export const outcomeOf = (commit) =>
  commit.then(
    () => 'committed',
    (error) => error.reason ?? error,
  );

/**
 * What `commitOnce` does on every database. `open` gives an empty one as `{ attempt, outside, effects, marks }`.
 * `attempt` writes an effect before `commitOnce` and one after it, and where the database can stop that, commits even after a refusal, as careless code would.
 */
export function commitCases(open) {
  test('lets each step of each tick commit once, and no older token at all', async () => {
    const { attempt, effects } = await open();
    const raced = await Promise.all([1, 2, 3, 4].map(() => attempt(runOf(2, 10))));
    expect(raced.filter((outcome) => outcome !== 'already-committed')).toEqual(['committed']);
    expect(await attempt(runOf(2, 20), 'second step')).toBe('committed');
    expect(await attempt(runOf(1, 15))).toBe('stale-token');
    expect([await attempt(runOf(1, 0)), await attempt(runOf(1, 0))]).toEqual([
      'committed',
      'already-committed',
    ]);
    expect(await effects()).toBe(6);
  });

  test('takes steps and jobs that differ in case, an accent or a trailing space for different', async () => {
    const { attempt } = await open();
    for (const name of ['resume', 'Resume', 'résumé', 'resume ', '€'.repeat(512)]) {
      expect([await attempt(runOf(1, 1), name), await attempt(runOf(1, 1, { key: name }))]).toEqual([
        'committed',
        'committed',
      ]);
    }
  });

  test('keeps prefixes apart', async () => {
    const { attempt } = await open();
    const on = (prefix, daysAgo, token) => attempt(runOf(daysAgo, token, { commitScope: { prefix } }));
    expect([await on('production', 1, 20), await on('staging', 1, 10)]).toEqual(['committed', 'committed']);
    expect([await on('production', 1, 21), await on('staging', 1, 11)]).toEqual([
      'already-committed',
      'already-committed',
    ]);
    expect([await on('production', 0, 19), await on('staging', 0, 12)]).toEqual(['stale-token', 'committed']);
  });

  test('prunes old ticks, and refuses those that it has pruned', async () => {
    const { attempt, marks } = await open();
    expect(await attempt(runOf(40, 1))).toBe('committed');
    const ofOneTick = await marks();
    expect([await attempt(runOf(1, 2)), await attempt(runOf(40, 3))]).toEqual(['committed', 'too-old']);
    expect(await marks()).toBe(ofOneTick);
  });

  test('refuses to work outside a transaction', async () => {
    const { outside } = await open();
    await expect(outside(runOf(1, 1))).rejects.toThrow('inside a transaction');
  });
}
