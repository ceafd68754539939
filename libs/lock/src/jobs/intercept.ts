import type { ExecutionContext, NestInterceptor, Type } from '@nestjs/common';
import { AsyncResource } from 'node:async_hooks';
import { defer, from, lastValueFrom, mergeAll, type Observable } from 'rxjs';

export interface Handler {
  type: Type;
  method: (...args: never[]) => unknown;
}

/** `getArgByIndex(0)` is the `CronRun` around a body, and `{ key, scheduledAt }` around an attempt. */
function cronContext({ type, method }: Handler, argument: unknown): ExecutionContext {
  const absent = () => {
    throw new Error("A job has no request: check context.getType() === 'cron'");
  };
  const args = [argument];
  const context = {
    getType: () => 'cron',
    getClass: () => type,
    getHandler: () => method,
    getArgs: () => args,
    getArgByIndex: (index: number) => args[index],
  };
  return { ...context, switchToHttp: absent, switchToRpc: absent, switchToWs: absent } as ExecutionContext;
}

/** A chain of the library's own: Nest's would bring the app's global HTTP guards and interceptors with it. */
export async function intercept(
  interceptors: NestInterceptor[],
  handler: Handler,
  argument: unknown,
  work: () => unknown,
): Promise<unknown> {
  if (!interceptors.length) return work();
  const context = cronContext(handler, argument);
  const step = (index: number): Observable<unknown> => {
    if (index === interceptors.length) return from((async () => work())());
    // Bound when `handle` is called, as Nest does, so that an interceptor's AsyncLocalStorage reaches the body.
    const handle = () => defer(AsyncResource.bind(() => step(index + 1)));
    const result = interceptors[index].intercept(context, { handle });
    return result instanceof Promise || !('subscribe' in result) ? from(result).pipe(mergeAll()) : result;
  };
  return lastValueFrom(step(0), { defaultValue: undefined });
}
