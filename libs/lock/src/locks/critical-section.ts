import { ignore } from '../clock.js';
import type { LockHandle } from './lock-handle.js';
import { Scope } from './scope.js';

const sections = new Scope<CriticalSection>();

/** One `withLock` body. Calls nested in it that need its keys share its lock, one at a time. */
export class CriticalSection {
  open = true;
  /** Settles when the nested calls so far have ended. */
  private nested?: Promise<unknown>;

  constructor(
    private readonly service: object,
    readonly keys: string[],
    readonly handle: LockHandle,
    // Never one that has ended, or a timer that takes the lock again and again would build an endless chain.
    readonly outer: CriticalSection | undefined = CriticalSection.current,
  ) {}

  static get current(): CriticalSection | undefined {
    let section = sections.current;
    while (section && !section.open) section = section.outer;
    return section;
  }

  /** The innermost running section of this call chain that holds any of the keys. */
  static holding(service: object, keys: string[]): CriticalSection | undefined {
    let section = sections.current;
    while (
      section &&
      !(section.open && section.service === service && keys.some((key) => section!.keys.includes(key)))
    ) {
      section = section.outer;
    }
    return section;
  }

  /** `done` gets what still has to end before the lock may go: nested work that the body did not await. */
  async run<T>(
    body: (handle: LockHandle) => T,
    done: (nested?: Promise<unknown>) => unknown,
  ): Promise<Awaited<T>> {
    try {
      return await sections.run(this, () => body(this.handle));
    } finally {
      this.open = false;
      await done(this.nested);
    }
  }

  reenter<T>(body: (handle: LockHandle) => T): Promise<Awaited<T>> {
    const inner = new CriticalSection(this.service, this.keys, this.handle);
    const result = Promise.resolve(this.nested).then(() => {
      this.handle.assertHeld();
      return inner.run(body, ignore);
    });
    const nested: Promise<unknown> = result.catch(ignore).then(() => inner.nested);
    this.nested = nested;
    // Forgotten once over, so that an outer call that awaited it releases before it returns.
    return result.finally(() => {
      if (this.nested === nested && !inner.nested) this.nested = undefined;
    }) as Promise<Awaited<T>>;
  }
}
