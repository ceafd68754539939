import { setTimeout as sleep } from 'node:timers/promises';

export { sleep };

/** Polls until `find` gives something, and returns it. */
export async function until(find, limit = 30_000) {
  for (const deadline = performance.now() + limit; performance.now() < deadline; await sleep(5)) {
    const found = await find();
    if (found) return found;
  }
  throw new Error(`Timed out waiting for ${String(find)}`);
}
