/** Enough to keep every batch to the store full, and far below the most that may be queued for it. */
export const MAX_PARALLEL = 1024;

/** As `Promise.all` over `map`, for very many items: only some are worked on at once. */
export async function mapLimited<Item, Result>(
  items: Item[],
  work: (item: Item) => Promise<Result>,
): Promise<Result[]> {
  const results: Result[] = [];
  for (let first = 0; first < items.length; first += MAX_PARALLEL) {
    results.push(...(await Promise.all(items.slice(first, first + MAX_PARALLEL).map((item) => work(item)))));
  }
  return results;
}
