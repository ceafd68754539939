import { ignore } from '../clock.js';
import { Batcher } from '../stores/batcher.js';
import type { StoreLink } from '../stores/store-link.js';

export const NOTICES = 'notices';
const KEPT = 64;

interface Notices {
  /** Counts every notice ever posted. */
  count: number;
  keys: string[];
}

const parse = (body: string | null): Notices => (body ? JSON.parse(body) : { count: 0, keys: [] });

/**
 * One small record that names the jobs changed by hand most recently. Instances read it with each heartbeat, so a pause
 * or a trigger reaches them all within one, on every store and however many jobs there are.
 */
export class NoticeBoard {
  private readonly posts: Batcher<string, boolean>;
  private seen?: number;
  private reading = false;

  constructor(
    private readonly link: StoreLink,
    defer: (flush: () => void) => void,
  ) {
    this.posts = new Batcher(defer, (keys) => this.append(keys));
  }

  /** Only a hint: without it, instances still find the change at the job's next tick. */
  post(key: string): Promise<unknown> {
    return this.posts.add(key).catch(ignore);
  }

  /** The jobs changed since the last look, or `all` if there were too many to name. */
  async news(): Promise<string[] | 'all'> {
    if (this.reading) return [];
    this.reading = true;
    const stored = await this.link.reads.add(NOTICES).catch(ignore);
    this.reading = false;
    if (!stored) return [];
    const { count, keys } = parse(stored.body);
    const unseen = count - (this.seen ?? (count && -Infinity));
    this.seen = count;
    return unseen < 0 || unseen > keys.length ? 'all' : keys.slice(keys.length - unseen);
  }

  private async append(added: string[]): Promise<boolean[]> {
    for (let expected: string | null = null; ;) {
      const { count, keys } = parse(expected);
      const next = JSON.stringify({ count: count + added.length, keys: [...keys, ...added].slice(-KEPT) });
      const answer = await this.link.swaps.add({ key: NOTICES, expected, next, log: [], keep: 1 });
      if (answer.swapped) return added.map(() => true);
      expected = answer.body;
    }
  }
}
