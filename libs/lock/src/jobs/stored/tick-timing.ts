// When each instance asks for a tick of a stored schedule. `interval` is the time from that tick to the next: all of this
// has to be over within it, or a frequent schedule would miss ticks while its first instance is dead.

/** From this rank on, an instance only makes spot checks. */
export const SPOT_CHECK_RANK = 2;

const SECOND_DELAY = 1000;
const SPOT_CHECK_DELAY = 3000;
/** Spot checks are made together, so ticks at many different times need no more of them. */
const SPOT_CHECK_INTERVAL = 500;
/** Less than `SPOT_CHECK_DELAY` and `MISSED_AFTER`, so that others do not take a tick that waits for a lost one. */
const PATIENCE = 2500;

/** The first instance asks on time, the second a little later, and the others after that. */
export function askingTime(start: number, interval: number, rank: number): number {
  if (rank === 0) return start;
  if (rank < SPOT_CHECK_RANK) return start + Math.min(SECOND_DELAY, Math.ceil(interval / 4));
  if (interval < 2 * SPOT_CHECK_DELAY) return start + Math.ceil(interval / 2);
  return spotCheckAfter(start + SPOT_CHECK_DELAY - 1);
}

export const spotCheckAfter = (time: number): number =>
  (Math.floor(time / SPOT_CHECK_INTERVAL) + 1) * SPOT_CHECK_INTERVAL;

/** How long a tick waits for room in this instance's memory alone. Then it is written to the record, and cannot be missed. */
export const patienceFor = (interval: number): number => Math.min(PATIENCE, Math.ceil(interval / 4));
