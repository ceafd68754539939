import type { ExecutionContext, NestInterceptor, Type } from '@nestjs/common';
import { AsyncResource } from 'node:async_hooks';
import { defer, from, lastValueFrom, mergeAll, type Observable } from 'rxjs';

export interface Handler {
  type: Type;
  method: (...args: never[]) => unknown;
}

/** `getArgByIndex(0)` is the `CronRun` around a body, and `{ key, scheduledAt }` around an attempt. */
class CronContext implements ExecutionContext {
  constructor(
    private readonly handler: Handler,
    private readonly args: unknown[],
  ) {}

  getType<T extends string>() {
    return 'cron' as T;
  }
  getClass<T>() {
    return this.handler.type as Type<T>;
  }
  getHandler() {
    return this.handler.method;
  }
  getArgs<T extends unknown[]>() {
    return this.args as T;
  }
  getArgByIndex<T>(index: number) {
    return this.args[index] as T;
  }
  readonly switchToHttp = noRequest;
  readonly switchToRpc = noRequest;
  readonly switchToWs = noRequest;
}

function noRequest(): never {
  throw new Error("A job has no request: check context.getType() === 'cron'");
}

/** A chain of the library's own: Nest's would bring the app's global HTTP guards and interceptors with it. */
export async function intercept(
  interceptors: NestInterceptor[],
  handler: Handler,
  argument: unknown,
  work: () => unknown,
): Promise<unknown> {
  if (!interceptors.length) return work();
  const context = new CronContext(handler, [argument]);
  const step = (index: number): Observable<unknown> => {
    if (index === interceptors.length) return from((async () => work())());
    // Bound when `handle` is called, as Nest does, so that an interceptor's AsyncLocalStorage reaches the body.
    const handle = () => {
      const caller = new AsyncResource('ExclusiveCron');
      return defer(() => caller.runInAsyncScope(step, null, index + 1));
    };
    const result = interceptors[index].intercept(context, { handle });
    return result instanceof Promise || !('subscribe' in result) ? from(result).pipe(mergeAll()) : result;
  };
  return lastValueFrom(step(0), { defaultValue: undefined });
}
