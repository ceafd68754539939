import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks';

const root = new AsyncResource('ExclusiveCron');

/** Runs `work` outside every async context, the app's own too, so that it cannot share the lock of whoever set it off. */
export const detached = <T>(work: () => T): T => root.runInAsyncScope(work);

/** A value that the code called from `run` can reach. */
export class AsyncContext<T> {
  private readonly storage = new AsyncLocalStorage<T>();

  get current(): T | undefined {
    return this.storage.getStore();
  }

  async run<R>(value: T, work: () => R): Promise<Awaited<R>> {
    return await this.storage.run(value, work);
  }
}
