import type { Duration } from '../config/duration.js';
import { LockConfigError } from '../errors.js';
import { type Method, methodName, wrapMethod } from '../locks/wrap-method.js';
import { type CronRun, inertRun, runScope } from './cron-run.js';
import type { JobOptions } from './job-options.js';

export interface Declaration {
  prototype: object;
  property: string | symbol;
  key: string;
  ttl: Duration;
  options?: JobOptions;
  wrapper: Method;
}

type Call = (body: (run: CronRun) => unknown) => Promise<unknown>;

/** Every decorated method, by the prototype that declares it. */
export const declarations = new Map<object, Declaration[]>();
/** For each provider that an app manages, how to call each of its jobs by hand. */
export const managed = new WeakMap<object, Map<string | symbol, Call>>();

/** Apps whose providers exist, but whose jobs have not been found yet. */
export const unexplored = new Set<{ provides(instance: object): boolean; explore(): Promise<void> }>();

/**
 * Runs each tick of the method's `@Cron` or `@Interval` on exactly one instance.
 *
 * @param ttl How long the lock outlives a holder that has gone silent. It is renewed while the body runs.
 */
export function ExclusiveCron(key: string, ttl: Duration, options?: JobOptions): MethodDecorator {
  return (prototype, property, descriptor) => {
    const wrapper: Method = wrapMethod(
      prototype,
      property,
      descriptor,
      (method) =>
        function (this: object, ...args) {
          const body = (run: CronRun) => method.call(this, run, ...args.slice(1));
          // A run reaches this through outer decorators and overriding methods, which may drop its argument.
          const context = runScope.current;
          if (context?.run.key === key && context.open) return body(context.run);
          const call = managed.get(this)?.get(property);
          if (call) return call(body);
          // Another global module's onModuleInit can run before the app's jobs have been found.
          const app = [...unexplored].find((explorer) => explorer.provides(this));
          if (app) return app.explore().then(() => wrapper.apply(this, args));
          return body((args[0] as CronRun | undefined) ?? inertRun(key));
        },
    );
    const declared = declarations.get(prototype) ?? [];
    if (!declared.length) requireLockModule(prototype, property);
    declarations.set(prototype, [...declared, { prototype, property, key, ttl, options, wrapper }]);
  };
}

/** Without `LockModule` the scheduler would run the method on every instance, so such an app must not boot. */
function requireLockModule(prototype: object, property: string | symbol): void {
  const hook = 'onApplicationBootstrap';
  const own = Reflect.get(prototype, hook) as Method | undefined;
  Object.defineProperty(prototype, hook, {
    configurable: true,
    writable: true,
    value(this: object) {
      // A unit test may call a hook of the user's own on an object that no app manages.
      if (!managed.has(this) && !(own && process.env.NODE_ENV === 'test')) {
        throw new LockConfigError(
          `${methodName(prototype, property)} has @ExclusiveCron, but the app does not import LockModule`,
        );
      }
      return own?.call(this);
    },
  });
}
