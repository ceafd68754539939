/** A survey that is quicker than this is never reused. */
const CHEAP = 250;
const LONGEST_REUSE = 300_000;

/** For calls that go through every job, again and again. However many there are, that takes a twentieth of the time at most. */
export function reusedIfSlow<Result>(
  survey: () => Promise<Result>,
): (wanted?: { fresh: boolean }) => Promise<Result> {
  let latest: Promise<Result>;
  let staleAt = 0;
  async function takeSurvey(): Promise<Result> {
    const began = performance.now();
    staleAt = Infinity;
    try {
      const result = await survey();
      const took = performance.now() - began;
      staleAt = took < CHEAP ? 0 : began + Math.min(20 * took, LONGEST_REUSE);
      return result;
    } catch (error) {
      staleAt = 0;
      throw error;
    }
  }
  return (wanted) => {
    if (wanted?.fresh || performance.now() >= staleAt) latest = takeSurvey();
    return latest;
  };
}
