import { createContext } from 'preact';

/** What every part of a page may need. */
export const PageContext = createContext({
  /** On the store's clock, as of the data. */
  now: 0,
  readOnly: true,
  refresh: () => {},
});
