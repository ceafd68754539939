import { hashOf } from '../../util/hash.js';
import { handlerOn, isAlive, isOutsideProduction, type Member } from '../fleet/members.js';

/**
 * Puts the instances that run a handler in an order for each key, by rendezvous hashing: all that know of the same
 * instances get the same order, and one that joins or leaves changes only its own share.
 */
export class Ranking {
  /** This instance is among them. */
  readonly instances: string[];
  private readonly seeds: number[];
  private readonly ownSeed: number;

  constructor(
    readonly own: string,
    others: string[] = [],
  ) {
    this.instances = [...new Set([own, ...others])].sort();
    this.seeds = this.instances.map(hashOf);
    this.ownSeed = hashOf(own);
  }

  /** How many instances come before this one. */
  rankOf(key: string): number {
    const keyHash = hashOf(key);
    const ownScore = scoreOf(keyHash, this.ownSeed);
    return this.seeds.reduce((ahead, seed) => ahead + Number(scoreOf(keyHash, seed) > ownScore), 0);
  }

  /** The instance that has this rank. */
  at(rank: number, key: string): string {
    const keyHash = hashOf(key);
    const scores = this.seeds.map((seed) => scoreOf(keyHash, seed));
    const score = rank === 0 ? Math.max(...scores) : scores.toSorted((a, b) => b - a)[rank];
    return this.instances[scores.indexOf(score)];
  }
}

/** The live instances that run the handler. Where production does, other environments stand by. */
export function instancesWith(handler: string, members: Member[], ownEnvironment?: string): string[] {
  const runners = members.filter((member) => isAlive(member) && handlerOn(member, handler));
  const isProductions = [ownEnvironment, ...runners.map(({ environment }) => environment)].includes(
    'production',
  );
  return runners
    .filter(({ environment }) => !(isProductions && isOutsideProduction(environment)))
    .map(({ instance }) => instance);
}

/** MurmurHash3's last step, in which every bit of the input changes about half of the result's. */
function scoreOf(keyHash: number, seed: number): number {
  let hash = keyHash ^ seed;
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
  return hash ^ (hash >>> 16);
}
