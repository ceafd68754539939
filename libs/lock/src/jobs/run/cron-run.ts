import { Logger } from '@nestjs/common';
import { checkJson } from '../../config/rules.js';
import { JobCancelledError, JobStoppingError, LockConfigError, LockLostError } from '../../errors.js';
import type { Holding } from '../../locks/lock-handle.js';
import { AsyncContext } from '../../util/async-context.js';
import { messageOf, printable, quote } from '../../util/text.js';
import type { Progress } from '../record/job-record.js';
import type { Resumption } from './resumption.js';

const MAX_CHECKPOINT_BYTES = 64 * 1024;
const ENDS_OF_RUN = [JobStoppingError, JobCancelledError, LockLostError];

const logger = new Logger('ExclusiveCron');

/** What was given to `checkpoint`, after a trip through JSON. */
export type Checkpoint = ReturnType<typeof JSON.parse>;

export interface CommitScope {
  readonly prefix: string;
  readonly schema?: string;
}

export interface CronRun<Data = unknown> extends Holding {
  readonly key: string;
  /** What `schedule` was given, after a trip through JSON. Undefined in a job that is not a stored schedule. */
  readonly data: Data;
  /** The tick, the same on every instance. For a manual run, its start. */
  readonly scheduledAt: Date;
  /** From 1. */
  readonly attempt: number;
  /** Aborts when the shutdown begins. The lock is still held. Throw its reason to have another instance continue. */
  readonly stopping: AbortSignal;
  /** This tick's last checkpoint, from an earlier attempt. */
  readonly resumeFrom: Checkpoint;
  /** The latest tick that succeeded, and its last checkpoint. */
  readonly lastSuccess: { readonly scheduledAt: Date; readonly checkpoint: Checkpoint } | undefined;
  /** Where `commitOnce` keeps this run's marks. */
  readonly commitScope?: CommitScope;
  /** Stores up to 64 KB of JSON for `resumeFrom`. During a shutdown it then throws `stopping.reason`. */
  checkpoint(this: void, state: unknown): Promise<void>;
  /** Shows in `list()` within seconds, and costs no round trip. */
  progress(this: void, done: number, total?: number): void;
}

export interface RunContext {
  run: CronRun;
  /** False once the body has ended: work that it left behind is no longer part of the run. */
  readonly open: boolean;
}

export const runContext = new AsyncContext<RunContext>();

/** The run of the job whose body called this code. */
export const currentRun = (): CronRun | undefined =>
  runContext.current?.open ? runContext.current.run : undefined;

/** What stands behind a `Run`. */
export interface RunControls extends Holding {
  readonly commitScope?: CommitScope;
  readonly stopping: AbortSignal;
  /** `state` is JSON text. */
  saveCheckpoint(state: string): Promise<void>;
  noteProgress(progress: Progress): void;
}

/** What a body gets. For speed with many jobs, its signals are made on first use. */
export class Run implements CronRun {
  /** On each run, not on the prototype, so that `{ ...run }` keeps them. */
  static readonly #signals = {
    signal: {
      enumerable: true,
      get(this: Run) {
        return this.#controls.signal;
      },
    },
    stopping: {
      enumerable: true,
      get(this: Run) {
        return this.#controls.stopping;
      },
    },
  };

  declare readonly signal: AbortSignal;
  declare readonly stopping: AbortSignal;
  readonly data: unknown;
  readonly scheduledAt: Date;
  readonly attempt: number;
  readonly fencingToken: number;
  readonly guarded: boolean;
  readonly resumeFrom: Checkpoint;
  readonly lastSuccess: CronRun['lastSuccess'];
  readonly commitScope?: CommitScope;
  readonly #controls: RunControls;
  #hasLogged = false;

  constructor(
    readonly key: string,
    { tick, attempt }: { tick: number; attempt: number },
    { resumeFrom, lastSuccess }: Resumption,
    controls: RunControls,
    data?: string,
  ) {
    this.data = decode(data);
    this.scheduledAt = new Date(tick);
    this.attempt = attempt;
    this.fencingToken = controls.fencingToken;
    this.guarded = controls.guarded;
    this.resumeFrom = decode(resumeFrom);
    this.lastSuccess = lastSuccess && {
      scheduledAt: new Date(lastSuccess.tick),
      checkpoint: decode(lastSuccess.checkpoint),
    };
    this.commitScope = controls.commitScope;
    this.#controls = controls;
    Object.defineProperty(this, 'signal', Run.#signals.signal);
    Object.defineProperty(this, 'stopping', Run.#signals.stopping);
  }

  readonly assertHeld = (): void => this.#controls.assertHeld();

  readonly checkpoint = (state: unknown): Promise<void> => {
    const saved = (async () => this.#controls.saveCheckpoint(encodeCheckpoint(state, this.key)))();
    // Every shutdown rejects it, and a body that does not await it must not crash the process for that.
    saved.catch((error) => this.#logOnce(error));
    return saved;
  };

  readonly progress = (done: number, total?: number): void => {
    const progress: Progress = { done: amount(done, 'done') };
    if (total != null) progress.total = amount(total, 'total');
    this.#controls.noteProgress(progress);
  };

  /** Nothing else would tell a body that does not await its checkpoints that they are refused. */
  #logOnce(error: unknown): void {
    if (this.#hasLogged || ENDS_OF_RUN.some((type) => error instanceof type)) return;
    this.#hasLogged = true;
    logger.error(printable(messageOf(error)));
  }
}

const decode = (state?: string): Checkpoint => (state === undefined ? undefined : JSON.parse(state));

export const encodeCheckpoint = (state: unknown, key: string): string =>
  checkJson(state, MAX_CHECKPOINT_BYTES, `The checkpoint of job ${quote(key)}`);

/** A database driver gives a count as text or as a bigint. */
function amount(value: unknown, name: string): number {
  const number = Number(value);
  if (number >= 0 && number < Infinity) return number + 0;
  throw new LockConfigError(`${name} of progress must be a number from 0 up, not ${quote(value)}`);
}

/** For a method called on an object that no app manages, as in a unit test. */
export const inertRun = (key: string): CronRun =>
  new Run(
    key,
    { tick: Date.now(), attempt: 1 },
    {},
    {
      fencingToken: 0,
      guarded: false,
      signal: new AbortController().signal,
      stopping: new AbortController().signal,
      assertHeld() {},
      async saveCheckpoint() {},
      noteProgress() {},
    },
  );
