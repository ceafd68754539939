import { BadRequestException, Inject } from '@nestjs/common';
import { type Duration, parseDuration } from '../config/duration.js';
import { checkKey, MAX_KEY_LENGTH, validate } from '../config/rules.js';
import { LockConfigError } from '../errors.js';
import { CriticalSection } from './critical-section.js';
import { DistributedLockService } from './distributed-lock.service.js';
import type { LockHandle, LockKey } from './lock-handle.js';
import { type LockOptions, lockOptions } from './lock-plan.js';
import { methodName, wrapMethod } from './wrap-method.js';

const LOCKS = Symbol.for('nestjs-exclusive-cron:locks');
const USES_LOCKS = Symbol.for('nestjs-exclusive-cron:uses-locks');

/** Runs the method under `withLock`. The key may be a function of the method's arguments. */
export function WithLock<Args extends unknown[] = unknown[]>(
  key: LockKey | ((...args: Args) => LockKey),
  ttl: Duration,
  options?: LockOptions,
) {
  return <M extends (...args: [...Args, ...never[]]) => Promise<unknown>>(
    prototype: object,
    property: string | symbol,
    descriptor: TypedPropertyDescriptor<M>,
  ): void => {
    const name = methodName(prototype, property);
    parseDuration(ttl, `ttl of @WithLock on ${name}`);
    validate(lockOptions, options ?? {}, (option) => `${option} of @WithLock on ${name}`);

    // Injected as a property, so that request-scoped and transient providers get it too.
    if (!Object.hasOwn(prototype, USES_LOCKS)) {
      Inject(DistributedLockService)(Object.defineProperty(prototype, USES_LOCKS, { value: true }), LOCKS);
    }

    wrapMethod(
      prototype,
      property,
      descriptor,
      (method) =>
        async function (this: { [LOCKS]?: DistributedLockService }, ...args) {
          const locks = this[LOCKS];
          if (locks) {
            return locks.withLock(
              typeof key === 'function' ? fromArguments(key(...(args as Args))) : key,
              ttl,
              () => method.apply(this, args),
              options,
            );
          }
          if (process.env.NODE_ENV === 'test') return method.apply(this, args);
          throw new LockConfigError(
            `${name} has @WithLock, but its object is not a provider of an app that imports LockModule`,
          );
        },
    );
  };
}

/** Text that cannot be a key comes from the caller, so in an HTTP handler it is a 400 and no fault of the server. */
function fromArguments(key: LockKey): LockKey {
  try {
    for (const one of [key].flat()) if (typeof one === 'string') checkKey(one);
    return key;
  } catch (cause) {
    throw new BadRequestException(
      `The arguments make a lock key that is empty, malformed or over ${MAX_KEY_LENGTH} characters`,
      { cause },
    );
  }
}

/** For providers that a factory made: Nest injects no properties into those. */
export function supplyLocks(instance: object, locks: DistributedLockService): void {
  if (USES_LOCKS in instance) Reflect.set(instance, LOCKS, locks);
}

/** The lock of the `@WithLock` or `withLock` call that this code runs in. */
export const currentLock = (): LockHandle | undefined => CriticalSection.current?.handle;
