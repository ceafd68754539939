import type { Duration } from '../../config/duration.js';
import { LockConfigError } from '../../errors.js';
import type { JobOptions } from '../../jobs/policy/job-options.js';
import { type CronRun, inertRun, runContext } from '../../jobs/run/cron-run.js';
import { appOf } from '../open-apps.js';
import { declaredOn } from './declarations.js';
import { type Method, methodName, wrapMethod } from './wrap-method.js';

export interface JobDeclaration {
  prototype: object;
  property: string | symbol;
  key: string;
  ttl: Duration;
  options?: JobOptions;
  /** The method as it was written, and as this decorator wraps it. */
  original: Method;
  wrapper: Method;
}

/** Every decorated method, by the prototype that declares it. */
export const jobDeclarations = new Map<object, JobDeclaration[]>();

export const jobsOf = (instance: object): JobDeclaration[] => declaredOn(instance, jobDeclarations);

type JobMethod = (run: CronRun, ...rest: never[]) => unknown;

/** Takes only a method whose first parameter can be the run. With two signatures it is also a `MethodDecorator`. */
export interface JobDecorator {
  <M extends JobMethod>(
    prototype: object,
    property: string | symbol,
    descriptor: TypedPropertyDescriptor<M>,
  ): void;
  (prototype: object, property: string | symbol, descriptor: TypedPropertyDescriptor<JobMethod>): void;
}

/**
 * Runs each tick of the method's `@Cron` or `@Interval` on exactly one instance. The method's first argument is the run.
 *
 * @param ttl How long the lock outlives a holder that has gone silent. It is renewed while the body runs.
 */
export function ExclusiveCron(key: string, ttl: Duration, options?: JobOptions): JobDecorator {
  return (prototype: object, property: string | symbol, descriptor: PropertyDescriptor) => {
    const original: Method = Reflect.get(prototype, property) ?? descriptor.value;
    const wrapper = wrapMethod(
      prototype,
      property,
      descriptor,
      (method) =>
        function (this: object, ...args) {
          const body = (run: CronRun) => method.call(this, run, ...args.slice(1));
          // A run reaches this through outer decorators and overriding methods, which may drop its argument.
          const context = runContext.current;
          if (context?.open && context.run.key === key) return body(context.run);
          const isJob = this && jobsOf(this).some((job) => job.property === property);
          const app = isJob && appOf(this);
          return app
            ? app.callJob(this, property, body)
            : body((args[0] as CronRun | undefined) ?? inertRun(key));
        },
    );
    const declared = jobDeclarations.get(prototype) ?? [];
    if (declared.length === 0) requireLockModule(prototype, property);
    jobDeclarations.set(prototype, [
      ...declared,
      { prototype, property, key, ttl, options, original, wrapper },
    ]);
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
      if (!appOf(this) && !(own && process.env.NODE_ENV === 'test')) {
        throw new LockConfigError(
          `${methodName(prototype, property)} has @ExclusiveCron, but the app does not import LockModule`,
        );
      }
      return own?.call(this);
    },
  });
}
