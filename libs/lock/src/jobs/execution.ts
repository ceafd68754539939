import { ignore } from '../clock.js';
import { type LossReason, messageOf } from '../errors.js';
import { type Keeper, Lease } from '../locks/lease.js';
import { type CronRun, Run, type RunContext, runScope } from './cron-run.js';
import { entryFor, followUp, type Report } from './decide.js';
import { intercept } from './intercept.js';
import type { Claim, RunEnd } from './job-record.js';
import type { JobRunner } from './job-runner.js';
import type { Job } from './job.js';
import type { Ledger } from './ledger.js';
import { describe, type Ran } from './run-outcome.js';

const MAX_ERROR_LENGTH = 1000;
const ENDS: Record<LossReason, RunEnd> = {
  expired: 'lease-lost',
  taken: 'lease-lost',
  released: 'lease-lost',
  'max-hold': 'timed-out',
  shutdown: 'interrupted',
};

export interface Start {
  claim: Claim;
  /** On the monotonic clock. */
  askedAt: number;
  guarded: boolean;
}

interface Host {
  job: Job;
  ledger: Ledger;
  /** Resolves once the store has been told, or could not be. */
  report(owner: string, news: Report): Promise<void>;
}

/** One run of a body, under its lease and its interceptors. */
export class Execution implements Keeper, RunContext {
  readonly run: CronRun;
  open = true;
  private announce!: (outcome: Ran) => void;
  /** Known as soon as the body ends or its lease does. Never rejects. */
  readonly outcome = new Promise<Ran>((resolve) => (this.announce = resolve));
  private readonly lease: Lease;
  private ended = false;

  constructor(
    private readonly host: Host,
    private readonly runner: JobRunner,
    private readonly start: Start,
  ) {
    const { claim, askedAt, guarded } = start;
    const { key, ttl, timeout } = host.job.policy;
    const terms = { key, ttl, renew: true, maxHold: timeout };
    this.lease = new Lease(terms, guarded ? claim.token : 0, askedAt, this, runner.leases);
    this.run = new Run(key, claim.tick, claim.attempt, this.lease);
  }

  /** Gives the body's own result or error, once the store has been told. */
  perform(body: (run: CronRun) => unknown): Promise<unknown> {
    const { run, runner } = this;
    if (runner.events.observed) {
      const entry = entryFor(this.start.claim, 'succeeded', 0);
      const { status: _status, endedAt: _endedAt, ...info } = describe(run.key, entry);
      runner.events.next({
        ...info,
        guarded: run.guarded,
        status: 'started',
        fencingToken: run.fencingToken,
      });
    }
    runner.work.begin();
    const result = runScope
      .run(this, () => this.enter(body))
      .then(
        (value) => this.settle(false, value),
        (error: unknown) => this.settle(true, error),
      );
    result.catch(ignore);
    return result;
  }

  renew(ttl: number): Promise<boolean> {
    return this.host.ledger.update((record) =>
      record?.running && record.claim?.owner === this.start.claim.owner && !this.lease.ended
        ? { record, ttl, restoring: true }
        : undefined,
    );
  }

  /** The report frees the job. */
  release(): Promise<boolean> {
    return Promise.resolve(true);
  }

  lost(reason: LossReason): void {
    if (this.open) void this.end(ENDS[reason], this.lease.signal.reason, true);
  }

  private enter(body: (run: CronRun) => unknown): unknown {
    const { run, runner } = this;
    const { handler, interceptors: own } = this.host.job;
    if (!own.length && !runner.aroundBodies.length) return body(run);
    const bodies: Promise<unknown>[] = [];
    const enter = () => bodies[bodies.push((async () => body(run))()) - 1];
    // An interceptor such as timeout() can end before the body does, and the lease must outlast the body.
    return intercept([...runner.aroundBodies, ...own], handler, run, enter).finally(() =>
      Promise.allSettled(bodies),
    );
  }

  private async settle(failed: boolean, value: unknown): Promise<unknown> {
    const { lease } = this;
    this.open = false;
    const loss = lease.ended;
    void lease.release();
    try {
      // A body that reached its end is not run again just because its lease did not.
      await (loss
        ? this.end(ENDS[loss], failed ? value : lease.signal.reason, false, failed)
        : this.end(failed ? 'failed' : 'succeeded', failed ? value : undefined, false));
    } finally {
      this.runner.work.end();
    }
    if (failed) throw value;
    return value;
  }

  private end(status: RunEnd, error: unknown, stillRunning: boolean, repeatable = true): Promise<void> {
    const { host } = this;
    const { claim, guarded } = this.start;
    if (this.ended) return host.report(claim.owner, { claim: guarded ? claim : undefined });
    this.ended = true;
    const now = host.ledger.link.time.now();
    const entry = entryFor(claim, status, now);
    if (!guarded) entry.unguarded = true;
    if (status !== 'succeeded') entry.error = messageOf(error).slice(0, MAX_ERROR_LENGTH);
    const ran = describe(this.run.key, entry);
    ran.error = error;
    this.runner.announce(ran);
    this.announce(ran);
    if (!guarded) return host.report(claim.owner, { entry });
    const again = repeatable ? followUp(claim, status, now, host.job.policy) : undefined;
    return host.report(claim.owner, { claim, entry, stillRunning, again });
  }
}
