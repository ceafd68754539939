import { mapLimited } from '../../util/map-limited.js';
import type { Ranking } from './ranking.js';

/** One is enough unless the instance is dead, or slow and only partly through its share. */
const MAX_SAMPLES = 6;

/** A schedule whose tick was due a few seconds ago, and for which at least two instances rank before this one. */
export interface Checkable {
  readonly key: string;
  /** Reads its record, and takes the tick on if nobody has. */
  look(): Promise<void>;
  /** Looks, and gives the instance that has the tick. */
  sample(): Promise<string | undefined>;
  /** Leaves the tick to the others, unseen. */
  passOver(): void;
}

/**
 * Finds the ticks whose first two instances have both died, without reading every record. It samples the ticks of each
 * instance's share. If that instance has one, the rest of the share is in good hands. If not, it splits the share among
 * the instances that rank next, and does the same with those. What comes down to this instance, it looks at.
 */
export async function spotCheck(jobs: Checkable[], ranking: Ranking, rank = 0): Promise<void> {
  const shares = new Map<string, Checkable[]>();
  for (const job of jobs) {
    const instance = ranking.at(rank, job.key);
    const share = shares.get(instance) ?? [];
    shares.set(instance, share);
    share.push(job);
  }
  const checks = [...shares].map(async ([instance, share]) => {
    if (instance === ranking.own) return mapLimited(share, (job) => job.look());
    for (let samples = 0; samples < MAX_SAMPLES && share.length > 0; samples++) {
      const holder = await share.pop()!.sample();
      if (holder === instance) return share.forEach((job) => job.passOver());
    }
    return spotCheck(share, ranking, rank + 1);
  });
  await Promise.all(checks);
}
