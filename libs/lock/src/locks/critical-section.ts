import { LockTimeoutError } from '../errors.js';
import { AsyncContext } from '../util/async-context.js';
import { atDeadline, type Clock } from '../util/clock.js';
import { onAbort } from '../util/on-abort.js';
import type { LockRequest } from './acquire/lock-request.js';
import type { LockHandle } from './lock-handle.js';

const context = new AsyncContext<CriticalSection>();

/** One `withLock` body. Calls nested in it that need its keys share its lock, one at a time. */
export class CriticalSection {
  open = true;
  /** Never one that has ended, or a timer that takes the lock again and again would build an endless chain. */
  readonly outer = CriticalSection.current;
  private nestedCalls = 0;
  /** Resolves when all the nested calls so far have ended. */
  private lastTurn?: Promise<unknown>;

  /** `service` tells apart the locks of two apps in one process. */
  constructor(
    private readonly service: object,
    readonly keys: string[],
    readonly handle: LockHandle,
  ) {}

  static get current(): CriticalSection | undefined {
    let section = context.current;
    while (section && !section.open) section = section.outer;
    return section;
  }

  /** The innermost running section of this call chain that holds any of the keys. */
  static holding(service: object, keys: string[]): CriticalSection | undefined {
    for (let section = context.current; section; section = section.outer) {
      const held = section.keys;
      if (section.open && section.service === service && keys.some((key) => held.includes(key))) {
        return section;
      }
    }
    return undefined;
  }

  /** Set while nested calls that the body did not await are still under way. The lock must outlast them. */
  get unfinished(): Promise<unknown> | undefined {
    return this.nestedCalls > 0 ? this.lastTurn : undefined;
  }

  /** The caller closes it when the body has ended. */
  run<T>(body: (handle: LockHandle) => T): Promise<Awaited<T>> {
    return context.run(this, () => body(this.handle));
  }

  close(): void {
    this.open = false;
  }

  /** Runs a nested call when those before it have ended. */
  async reenter<T>(
    body: (handle: LockHandle) => T,
    handle: LockHandle,
    request: LockRequest,
    clock: Clock,
  ): Promise<Awaited<T>> {
    const inner = new CriticalSection(this.service, this.keys, handle);
    const ahead = this.unfinished;
    const { promise: ownTurn, resolve: passTurn } = Promise.withResolvers<void>();
    this.lastTurn = ahead ? ahead.then(() => ownTurn) : ownTurn;
    this.nestedCalls++;
    const end = () => {
      this.nestedCalls--;
      passTurn();
    };
    try {
      if (ahead) await waitForTurn(ahead, request, clock);
      this.handle.assertHeld();
      return await inner.run(body);
    } finally {
      inner.close();
      if (inner.unfinished) void inner.unfinished.then(end);
      else end();
    }
  }
}

/** Without a `wait` there is no limit: the calls ahead are the caller's own. */
function waitForTurn(ahead: Promise<unknown>, { key, wait = Infinity, signal }: LockRequest, clock: Clock) {
  const cleanUps: (() => void)[] = [];
  return new Promise((resolve, reject) => {
    const timeOut = () =>
      reject(
        new LockTimeoutError(
          String(key),
          undefined,
          `was still held by another nested call after ${wait} ms`,
        ),
      );
    if (wait < Infinity) cleanUps.push(atDeadline(clock, clock.monotonic() + wait, timeOut));
    cleanUps.push(onAbort(signal, () => reject(signal!.reason)));
    void ahead.then(resolve);
  }).finally(() => cleanUps.forEach((cleanUp) => cleanUp()));
}

/** The lock of the `@WithLock` or `withLock` call that this code runs in. */
export const currentLock = (): LockHandle | undefined => CriticalSection.current?.handle;
