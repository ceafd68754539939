import { Inject, Injectable, Logger, SetMetadata } from '@nestjs/common';
import { ignore } from '../clock.js';
import { type Duration, parseDuration } from '../config/duration.js';
import { checkKey } from '../config/rules.js';
import { LOCK_SETTINGS, type Settings } from '../config/settings.js';
import { LockLostError, messageOf, printable, quote } from '../errors.js';
import { InFlight } from '../in-flight.js';
import { DistributedLockService } from './distributed-lock.service.js';
import type { Holding, LockHandle } from './lock-handle.js';

export const LEADER_ELECTION = Symbol.for('nestjs-exclusive-cron:leader-election');
const RETRY = 250;

export interface Leadership extends Holding {
  readonly key: string;
}

export interface LeaderCandidate {
  /** May return at once or work until the signal aborts. If it throws, this instance steps down. */
  onLeadershipAcquired(leadership: Leadership): unknown;
  /** Called once the signal has aborted. The lock is released when both hooks have ended. */
  onLeadershipLost?(reason: LockLostError): unknown;
}

export interface Election {
  readonly isLeader: boolean;
  /** Steps down and stops standing. */
  resign(): Promise<void>;
}

/** Makes the provider stand for leader of `key` from boot to shutdown. */
export function LeaderElection(
  key: string,
  ttl: Duration,
): (provider: new (...args: never[]) => LeaderCandidate) => void {
  return (provider) => {
    const where = `of @LeaderElection on ${provider.name}`;
    SetMetadata(LEADER_ELECTION, {
      key: checkKey(key, `key ${where}`),
      ttl: parseDuration(ttl, `ttl ${where}`),
    })(provider);
  };
}

/** A leader is the holder of a lock that has no `maxHold`. */
@Injectable()
export class LeaderElectionService {
  private readonly logger = new Logger('LeaderElection');
  private readonly elections = new Set<Election>();
  private readonly campaigns = new InFlight();

  constructor(
    @Inject(DistributedLockService) private readonly locks: DistributedLockService,
    @Inject(LOCK_SETTINGS) private readonly settings: Settings,
  ) {}

  elect(key: string, ttl: Duration, candidate: LeaderCandidate): Election {
    checkKey(key);
    parseDuration(ttl, 'ttl');
    const standing = new AbortController();
    let term: Leadership | undefined;

    const campaign = async () => {
      while (!standing.signal.aborted) {
        const lock = await this.locks
          .acquire(key, ttl, {
            wait: Infinity,
            maxHold: Infinity,
            onStoreDown: 'throw',
            signal: standing.signal,
          })
          .catch(ignore);
        if (lock) await this.lead(key, lock, candidate, standing.signal, (leadership) => (term = leadership));
        if (!standing.signal.aborted) await this.pause(standing.signal);
      }
      this.elections.delete(election);
    };
    const over = this.campaigns.track(campaign());
    const election: Election = {
      get isLeader() {
        try {
          term?.assertHeld();
          return term !== undefined;
        } catch {
          return false;
        }
      },
      resign: () => {
        standing.abort();
        return over;
      },
    };
    this.elections.add(election);
    return election;
  }

  /** @internal */
  resignAll(): Promise<void> {
    for (const election of this.elections) void election.resign();
    return this.campaigns.idle();
  }

  private async lead(
    key: string,
    lock: LockHandle,
    candidate: LeaderCandidate,
    standing: AbortSignal,
    begin: (leadership: Leadership) => void,
  ): Promise<void> {
    const term = new AbortController();
    const { signal } = term;
    const ended = new Promise((resolve) => signal.addEventListener('abort', resolve));
    const stepDown = () => term.abort(lock.signal.reason ?? new LockLostError(key, 'released'));
    const hook = async (call: () => unknown) => {
      try {
        await call();
      } catch (error) {
        if (!signal.aborted || (error !== signal.reason && (error as Error)?.name !== 'AbortError')) {
          this.logger.error(`The leader of ${quote(key)} failed: ${printable(messageOf(error))}`);
        }
        stepDown();
      }
    };
    const assertHeld = () => {
      lock.assertHeld();
      signal.throwIfAborted();
    };
    lock.signal.addEventListener('abort', stepDown);
    standing.addEventListener('abort', stepDown);
    if (!standing.aborted && !lock.signal.aborted) {
      const leadership = { key, fencingToken: lock.fencingToken, guarded: true, signal, assertHeld };
      begin(leadership);
      const working = hook(() => candidate.onLeadershipAcquired(leadership));
      await ended;
      await Promise.all([working, hook(() => candidate.onLeadershipLost?.(signal.reason))]);
    }
    standing.removeEventListener('abort', stepDown);
    await lock.release();
  }

  private pause(standing: AbortSignal): Promise<void> {
    const { clock } = this.settings;
    return new Promise((resolve) => {
      const done = () => {
        clock.clearTimer(timer);
        standing.removeEventListener('abort', done);
        resolve();
      };
      const timer = clock.setTimer(done, RETRY);
      standing.addEventListener('abort', done);
    });
  }
}
