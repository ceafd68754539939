import { type Jitter, jitterOf } from '../schedule/timetable.js';
import type { Declaration } from './instance-record.js';

/** An instance as the store knows it. */
export interface Member {
  /** Unique to one boot. */
  id: string;
  instance: string;
  app: string;
  environment?: string;
  bootedAt: number;
  /** What is left of its lease. At 0 it counts as dead. */
  expiresIn: number;
  jobs: ReadonlyMap<string, Declaration>;
}

/** An instance that has a given job. */
export type Declarer = Declaration & { member: Member };

export const isAlive = (member: Member): boolean => member.expiresIn > 0;

/** An instance without a `NODE_ENV` is in no environment, and runs any job. */
export const isOutsideProduction = (environment?: string): boolean =>
  environment !== undefined && environment !== 'production';

/** Those that have the job and may run it, disabled or not. The one that declared it last comes last. */
export function declarersOf(
  job: string,
  members: Member[],
  { productionOnly }: { productionOnly: boolean },
): Declarer[] {
  return members
    .filter(({ jobs, environment }) => jobs.has(job) && !(productionOnly && isOutsideProduction(environment)))
    .map((member) => ({ ...member.jobs.get(job)!, member }))
    .sort((a, b) => a.at - b.at);
}

/** For a reader that does not have the job. If they differ, the longest counts. */
export const jitterAmong = (job: string, declarers: Declarer[]): Jitter | undefined =>
  jitterOf(job, Math.max(0, ...declarers.map(({ jitter = 0 }) => jitter)));
