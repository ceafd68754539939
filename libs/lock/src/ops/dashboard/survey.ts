import { setTimeout as sleep } from 'node:timers/promises';

/** A request waits this long for a survey, and then goes on with the one before. */
const PATIENCE = 700;
/** A survey that is quicker than this is taken for every request. */
const CHEAP = 100;
const LONGEST_REST = 120_000;

export interface Surveyed<Result> {
  result: Result;
  /** Milliseconds since the survey began. */
  age: number;
}

/** Something that takes long to read with very many jobs. A slow one goes on in the background, and then rests. */
export class Survey<Result> {
  private latest?: { result: Result; beganAt: number };
  /** Resolves when the survey that is under way has ended, or has used up a request's patience. */
  private underWay?: Promise<void>;
  private restUntil = 0;
  private tookBefore = Infinity;

  constructor(private readonly read: () => Promise<Result>) {}

  /** Undefined while the first is under way. */
  async get(): Promise<Surveyed<Result> | undefined> {
    if (!this.underWay && performance.now() >= this.restUntil) {
      this.underWay = Promise.race([this.take(), sleep(PATIENCE, undefined, { ref: false })]);
    }
    await this.underWay;
    return this.latest && { result: this.latest.result, age: performance.now() - this.latest.beganAt };
  }

  /** One that fails earns no rest, so the page is back as soon as the store is. */
  private async take(): Promise<void> {
    const beganAt = performance.now();
    try {
      this.latest = { result: await this.read(), beganAt };
      const took = performance.now() - beganAt;
      // Once is no proof: the store may have been frozen.
      const cost = Math.min(took, this.tookBefore);
      this.tookBefore = took;
      this.restUntil = cost < CHEAP ? 0 : performance.now() + Math.min(9 * cost, LONGEST_REST);
    } finally {
      this.underWay = undefined;
    }
  }
}
