import * as v from 'valibot';
import { LockLostError } from '../../errors.js';
import type { StoreClient } from '../../stores/client/store-client.js';
import type { Claim, JobRecord, Success } from './job-record.js';
import { type SideFormat, SideRecord } from './side-record.js';

/** Of ticks that did not succeed and do not wait to run again, so that a `rerun` can resume them. */
const ABANDONED_KEPT = 5;

/** `state` is JSON text. */
const checkpoint = v.object({ tick: v.number(), attempt: v.number(), state: v.string() });
const schema = v.object({
  rev: v.number(),
  /** Of the last holder that wrote. */
  token: v.number(),
  /** The last of each tick, oldest first. That of a tick that succeeded stays here until the next write. */
  unfinished: v.array(checkpoint),
  succeeded: v.optional(checkpoint),
});
type Stored = v.InferOutput<typeof schema>;

const FORMAT: SideFormat<Stored> = {
  name: 'checkpoints',
  schema,
  empty: { rev: 0, token: 0, unfinished: [] },
  duringGrace: true,
};

/** Moves the checkpoint of the last success to its place. That is left to readers, so that a success is one write. */
function withSuccessMoved({ unfinished, succeeded }: Stored, last?: Success | null) {
  const finished = unfinished.find(({ tick, attempt }) => tick === last?.tick && attempt <= last.attempt);
  return { unfinished: unfinished.filter((other) => other !== finished), succeeded: finished ?? succeeded };
}

/** What the runs of one job have saved with `checkpoint`. Lookups are in what was read last. */
export class Checkpoints {
  readonly record: SideRecord<Stored>;
  /** The success whose checkpoint it was last read for. */
  private copied?: Success;

  constructor(
    private readonly job: string,
    store: StoreClient,
  ) {
    this.record = new SideRecord(job, store, FORMAT);
  }

  ofTick(tick: number, lastSuccess?: Success | null): string | undefined {
    return withSuccessMoved(this.record.value, lastSuccess).unfinished.find((saved) => saved.tick === tick)
      ?.state;
  }

  ofSuccess(success: Success): string | undefined {
    const { succeeded } = withSuccessMoved(this.record.value, success);
    return succeeded?.tick === success.tick ? succeeded.state : undefined;
  }

  /** Throws `LockLostError` if a later holder has saved one. */
  save(
    { tick, attempt, token }: Pick<Claim, 'tick' | 'attempt' | 'token'>,
    state: string,
    record?: JobRecord,
  ): Promise<void> {
    const { lastSuccess, due = [] } = record ?? {};
    return this.record.update((stored) => {
      if (stored.token > token) throw new LockLostError(this.job, 'taken');
      const { unfinished, succeeded } = withSuccessMoved(stored, lastSuccess);
      const others = unfinished.filter((saved) => saved.tick !== tick);
      const abandoned = others.filter((saved) => !due.some((pending) => pending.tick === saved.tick));
      const dropped = abandoned.slice(0, -ABANDONED_KEPT);
      const kept = others.filter((saved) => !dropped.includes(saved));
      return { token, succeeded, unfinished: [...kept, { tick, attempt, state }] };
    });
  }

  /** Has the next attempt at a tick that succeeded start from the beginning. */
  async startOver(tick: number, lastSuccess?: Success | null): Promise<void> {
    await this.record.read();
    if (this.ofTick(tick, lastSuccess) === undefined) return;
    await this.record.update((stored) => {
      const { unfinished, succeeded } = withSuccessMoved(stored, lastSuccess);
      return { succeeded, unfinished: unfinished.filter((saved) => saved.tick !== tick) };
    });
  }

  /** Reads that success's checkpoint once, so that this instance can restore it too. */
  async keepCopyOf(success: Success): Promise<void> {
    if (this.copied?.tick === success.tick && this.copied.attempt === success.attempt) return;
    await this.record.read();
    this.copied = success;
  }
}
