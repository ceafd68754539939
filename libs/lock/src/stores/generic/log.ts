import { uniqueId } from './table.js';

const PAGE_ENTRIES = 16;
const PAGE_CHARACTERS = 2000;

/**
 * A record's log. New entries go to `tail`, in the record's own row, so that they are stored together with its swap.
 * Later they move to pages, which are rows that never change.
 */
export interface Log {
  /** Names its pages. A record that is deleted and made again gets a new one. */
  id: string;
  firstPage: number;
  /** How many entries each page has, from `firstPage` on. */
  pageSizes: number[];
  tail: string[];
  /** How many of the last entries count. */
  length: number;
}

export function appended(log: Log | undefined, entries: string[], keep: number): Log | undefined {
  if (entries.length === 0) return log;
  const before = log ?? { id: uniqueId(), firstPage: 0, pageSizes: [], tail: [], length: 0 };
  const added = entries.slice(-keep);
  return {
    ...before,
    tail: [...before.tail, ...added],
    length: Math.min(before.length + added.length, keep),
  };
}

export const nextPage = ({ firstPage, pageSizes }: Log): number => firstPage + pageSizes.length;

/** The numbers of the pages that have any of the last `count` entries. */
export function pagesOfLast(log: Log, count: number): number[] {
  const pages: number[] = [];
  let missing = Math.min(count, log.length) - log.tail.length;
  for (let index = log.pageSizes.length - 1; index >= 0 && missing > 0; index--) {
    pages.push(log.firstPage + index);
    missing -= log.pageSizes[index];
  }
  return pages.reverse();
}

/** The pages that the start of the tail fills. They depend on nothing after them, so every client cuts the same ones. */
export function fullPages({ tail }: Log): string[][] {
  const pages: string[][] = [];
  let [start, characters] = [0, 0];
  for (const [index, entry] of tail.entries()) {
    characters += entry.length;
    if (index + 1 - start < PAGE_ENTRIES && characters < PAGE_CHARACTERS) continue;
    pages.push(tail.slice(start, index + 1));
    [start, characters] = [index + 1, 0];
  }
  return pages;
}

/** The log once the pages from `firstPage` up to before `endPage` are all that is stored. */
export function paged(log: Log, firstPage: number, endPage: number): Log {
  const moved = fullPages(log).slice(0, Math.max(0, endPage - nextPage(log)));
  const dropped = Math.max(0, firstPage - log.firstPage);
  return {
    ...log,
    firstPage: log.firstPage + dropped,
    pageSizes: [...log.pageSizes, ...moved.map((page) => page.length)].slice(dropped),
    tail: log.tail.slice(moved.flat().length),
  };
}
