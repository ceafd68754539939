import type { Duration } from '../../config/duration.js';
import type { HandlerOptions } from '../../jobs/policy/job-options.js';
import { declaredOn } from './declarations.js';

export interface HandlerDeclaration {
  prototype: object;
  property: string | symbol;
  name: string;
  ttl: Duration;
  options?: HandlerOptions;
}

/** Every decorated method, by the prototype that declares it. */
const declarations = new WeakMap<object, HandlerDeclaration[]>();

export const handlersOf = (instance: object): HandlerDeclaration[] => declaredOn(instance, declarations);

/**
 * Makes the method run the stored schedules that name it. Its argument is the run. Called directly, it is a plain method.
 *
 * @param ttl How long a schedule's lock outlives a holder that has gone silent. It is renewed while the body runs.
 */
export function JobHandler(name: string, ttl: Duration, options?: HandlerOptions): MethodDecorator {
  return (prototype, property) => {
    const declared = declarations.get(prototype) ?? [];
    declarations.set(prototype, [...declared, { prototype, property, name, ttl, options }]);
  };
}
