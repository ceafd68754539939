import { type Clock, within } from '../../clock.js';
import { LockStoreUnavailableError } from '../../errors.js';

/** Asks every node at once and answers as soon as the replies settle the question. */
export class Quorum<Node> {
  readonly majority: number;

  constructor(
    readonly nodes: Node[],
    private readonly clock: Clock,
    private readonly timeout: number,
  ) {
    this.majority = Math.floor(nodes.length / 2) + 1;
  }

  /**
   * Gives the replies of a majority or more: the first that are `enough`, else all that came in time.
   * `patience` shortens that time once a majority has replied.
   */
  ask<Reply>(
    question: (node: Node, index: number) => Promise<Reply>,
    enough: (replies: Reply[]) => boolean = () => true,
    patience?: number,
  ): Promise<Reply[]> {
    const replies: Reply[] = [];
    const errors: LockStoreUnavailableError[] = [];
    let impatience: unknown;
    const settled = new Promise<void>((resolve) => {
      const count = () => {
        const hopeless = errors.length > this.nodes.length - this.majority;
        const complete = replies.length + errors.length === this.nodes.length;
        if (hopeless || complete || (replies.length >= this.majority && enough(replies))) resolve();
        else if (patience && replies.length >= this.majority) {
          impatience ??= this.clock.setTimer(resolve, patience);
        }
      };
      this.nodes.forEach((node, index) => {
        question(node, index).then(
          (reply) => replies.push(reply) && count(),
          (error) => errors.push(LockStoreUnavailableError.from(error)) && count(),
        );
      });
    });
    return within(this.clock, this.timeout, settled, () => undefined).then(() => {
      if (impatience) this.clock.clearTimer(impatience);
      if (replies.length >= this.majority) return [...replies];
      throw errors.find(({ reason }) => reason === 'recovering') ?? this.noQuorum(errors[0]?.detail);
    });
  }

  noQuorum(cause = `no answer within ${this.timeout} ms`): LockStoreUnavailableError {
    return new LockStoreUnavailableError(
      'no-quorum',
      `fewer than ${this.majority} of ${this.nodes.length} nodes agreed (${cause})`,
    );
  }
}
