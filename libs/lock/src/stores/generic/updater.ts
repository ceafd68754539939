import { contended, recovering } from '../client/failure.js';
import type { StoreDriver, StoreWrite } from '../store-driver.js';
import type { CheckedView, Epoch } from './epoch.js';
import { inCalls } from './in-calls.js';

const MAX_TRIES = 10;

export interface Update<Request, Answer> {
  /** The rows that a request reads. It may change only the first. */
  keysOf(request: Request): string[];
  /** May throw, which fails the whole batch. */
  check?(view: CheckedView): void;
  /** Called again, with a newer view, if another client changed the row first. */
  decide(request: Request, view: CheckedView): Answer;
}

/** Read, decide, compare and set. `write` alone is for a caller that knows the row's version without a read. */
export class Updater {
  constructor(
    private readonly driver: StoreDriver,
    private readonly epoch: Epoch,
  ) {}

  /** One read and one write serve the whole batch. Requests for one row are decided in order. */
  async run<Request, Answer>(
    requests: Request[],
    update: Update<Request, Answer>,
  ): Promise<(Answer | Error)[]> {
    const answers: (Answer | Error)[] = [];
    let open = requests.map((request, index) => ({ request, index, keys: update.keysOf(request) }));
    for (let tries = 0; tries < MAX_TRIES && open.length > 0; tries++) {
      const view = await this.epoch.read([...new Set(open.flatMap(({ keys }) => keys))]);
      update.check?.(view);
      for (const { request, index } of open) answers[index] = orError(() => update.decide(request, view));
      const overtaken = await this.commit([...view.writes.values()]);
      open = open.filter(({ keys }) => overtaken.has(keys[0]));
    }
    for (const { index } of open) answers[index] = contended();
    return answers;
  }

  /** Gives the keys of the writes that were not made. */
  async write(writes: StoreWrite[], { mayBeLost = false } = {}): Promise<Set<string>> {
    const overtaken = new Set<string>();
    for (const some of inCalls(writes, ({ value }) => value.length)) {
      const made = await this.driver.write(some, { mayBeLost });
      this.epoch.hasWritten = true;
      if (made?.length !== some.length) throw new Error('its driver did not give one answer for each write');
      for (const [index, { key }] of some.entries()) if (!made[index]) overtaken.add(key);
    }
    return overtaken;
  }

  private async commit(writes: StoreWrite[]): Promise<Set<string>> {
    const overtaken = await this.write(writes);
    // An insert also succeeds in a store that has been emptied since the read, so the epoch is checked again.
    if (writes.some(({ key, expected }) => expected === null && !overtaken.has(key))) {
      await this.epoch.read([]);
    }
    return overtaken;
  }
}

function orError<T>(work: () => T): T | Error {
  try {
    return work();
  } catch (error) {
    return error as Error;
  }
}

export function refuseDuringGrace({ inGrace }: CheckedView): void {
  if (inGrace) throw recovering();
}
