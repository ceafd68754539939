import { LockStoreUnavailableError } from '../errors.js';
import { InFlight } from '../in-flight.js';
import type { Answers } from './lock-store.js';

/** Keeps one script well under a millisecond of Redis's time. */
export const MAX_BATCH = 64;
const MAX_IN_FLIGHT = 8;
export const MAX_QUEUED = 200_000;

/** One promise for all the requests. Callbacks run in the order they were added, so each takes the next answer. */
class Batch<Request, Answer> {
  readonly requests: Request[] = [];
  settle!: (answers: (Answer | Error)[]) => void;
  readonly answers: Answers<Answer> = new Promise((resolve) => (this.settle = resolve));
  private taken = 0;

  readonly takeNext = (answers: (Answer | Error)[]): Answer => {
    const answer = answers[this.taken++];
    if (answer instanceof Error) throw LockStoreUnavailableError.from(answer);
    return answer;
  };
}

/** Sends the requests of one turn of the event loop as one call. */
export class Batcher<Request, Answer> {
  private readonly queue: Batch<Request, Answer>[] = [];
  private inFlight = 0;
  private scheduled = false;
  private readonly unanswered = new InFlight();
  /** Shared, so that refusing a flood costs no memory. */
  private overloaded?: Promise<never>;

  constructor(
    private readonly defer: (flush: () => void) => void,
    private readonly send: (requests: Request[]) => Answers<Answer>,
  ) {}

  add(request: Request): Promise<Answer> {
    let batch = this.queue.at(-1);
    if (!batch || batch.requests.length === MAX_BATCH) {
      if (this.queue.length * MAX_BATCH >= MAX_QUEUED) return (this.overloaded ??= overloaded());
      // A full batch leaves at once, so that the store works on it while the next one fills.
      if (batch) this.drain();
      this.queue.push((batch = new Batch()));
      this.unanswered.begin();
    }
    if (!this.scheduled) {
      this.scheduled = true;
      this.defer(this.flush);
    }
    batch.requests.push(request);
    return batch.answers.then(batch.takeNext);
  }

  /** Resolves once everything added so far has been answered. */
  idle(): Promise<void> {
    return this.unanswered.idle();
  }

  private readonly flush = (): void => {
    this.scheduled = false;
    this.drain();
  };

  private drain(): void {
    while (this.queue.length && this.inFlight < MAX_IN_FLIGHT) {
      const batch = this.queue.shift()!;
      const { requests } = batch;
      const settle = (answers: (Answer | Error)[]) => {
        this.inFlight--;
        batch.settle(answers);
        if (!this.scheduled) this.drain();
        this.unanswered.end();
      };
      this.inFlight++;
      this.send(requests).then(settle, (error) =>
        settle(Array(requests.length).fill(LockStoreUnavailableError.from(error))),
      );
    }
  }
}

const overloaded = () =>
  Promise.reject(new LockStoreUnavailableError('overloaded', `${MAX_QUEUED} calls are already queued`));
