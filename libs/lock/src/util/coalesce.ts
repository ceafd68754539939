import { SerialQueue } from './serial-queue.js';

/** Gives a function whose result comes from a run of `work` that began after the call. Callers who wait share one run. */
export function coalesce<T>(work: () => Promise<T>): () => Promise<T> {
  const runs = new SerialQueue();
  let next: Promise<T> | undefined;
  const begin = () => {
    next = undefined;
    return work();
  };
  return () => (next ??= runs.run(begin));
}
