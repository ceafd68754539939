import { useEffect, useRef, useState } from 'preact/hooks';
import { type Answer, type Query, read } from './api.js';
import type { Header } from './types.js';

const INTERVAL = 1000;
/** Data this old is marked, also while a request is still under way. */
const STALE_AFTER = 3500;

export interface Live<Data> {
  /** The last that arrived, however old. */
  data?: Data;
  header?: Header;
  /** Why the last request brought no data. */
  failure?: Answer<Data>;
  /** Milliseconds since the data arrived, or since the first request. */
  age: number;
  isStale: boolean;
  /** On the store's clock. */
  now: number;
  refresh(this: void): void;
}

/** Reads a view each second, and at once when the query changes. */
export function useLive<Data>(view: string, query: Query): Live<Data> {
  const [good, setGood] = useState<{ data?: Data; now: number; at: number }>({
    now: Date.now(),
    at: performance.now(),
  });
  const [last, setLast] = useState<Answer<Data>>();
  const [round, setRound] = useState(0);
  const header = useRef<Header>(undefined);
  const [, redraw] = useState(0);

  useEffect(() => {
    let isCurrent = true;
    let timer: ReturnType<typeof setTimeout>;
    async function poll() {
      const answer = document.hidden ? undefined : await read<Data>(view, query);
      if (!isCurrent) return;
      if (answer) setLast(answer);
      if (answer?.header) header.current = answer.header;
      if (answer?.data) setGood({ data: answer.data, now: answer.header!.now, at: performance.now() });
      timer = setTimeout(() => void poll(), INTERVAL);
    }
    void poll();
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [view, JSON.stringify(query), round]);

  const refresh = () => setRound((count) => count + 1);
  useEffect(() => {
    const ageing = setInterval(() => redraw(performance.now()), INTERVAL);
    document.addEventListener('visibilitychange', refresh);
    window.addEventListener('hashchange', refresh);
    return () => {
      clearInterval(ageing);
      document.removeEventListener('visibilitychange', refresh);
      window.removeEventListener('hashchange', refresh);
    };
  }, []);

  const age = performance.now() - good.at;
  const failure = last?.error === undefined ? undefined : last;
  const isStale = failure !== undefined || age > STALE_AFTER;
  return { data: good.data, header: header.current, failure, age, isStale, now: good.now, refresh };
}
