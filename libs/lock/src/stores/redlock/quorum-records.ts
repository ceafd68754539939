import { type Clock, sleep } from '../../clock.js';
import { Batcher } from '../batcher.js';
import { type RecordStore, recovering, type SwapRequest } from '../lock-store.js';
import type { Quorum } from './quorum.js';
import type { Proposal, Vote, Voter } from './voter.js';

const MAX_ROUNDS = 12;
const ROUND_DIGITS = 16;

interface Question extends Proposal {
  restoring: boolean;
}

/**
 * Compare-and-set on a majority: single-value Paxos for each record. Counting votes alone is not enough, because
 * after a split vote with one node silent nobody can tell whether that node made a winner.
 */
export class QuorumRecords implements RecordStore {
  private readonly proposer = Math.random().toFixed(15).slice(2);
  private round = 0;
  private readonly questions: Batcher<Question, Vote[]>;

  constructor(
    private readonly quorum: Quorum<Voter>,
    private readonly clock: Clock,
  ) {
    this.questions = new Batcher<Question, Vote[]>(
      (flush) => clock.defer(flush),
      (batch) => this.poll(batch),
    );
  }

  read(keys: string[]) {
    return each(keys, async (key) => {
      const { value, expiresIn } = await this.current(key);
      return { body: value.body, expiresIn };
    });
  }

  swap(requests: SwapRequest[], restoring: boolean) {
    return each(requests, (request) =>
      this.agree(request.key, restoring, request).then(({ swapped, value, expiresIn }) => ({
        swapped,
        body: value.body,
        expiresIn,
      })),
    );
  }

  async logs(requests: { key: string; limit: number }[]) {
    // The record first: entries only ever move from it into the logs.
    const records = await Promise.all(requests.map(({ key }) => this.current(key)));
    const replies = await this.quorum.ask((node) => node.logs(requests) as Promise<string[][]>);
    return records.map(({ value }, index) =>
      value.body === null ? [] : [...new Set([...value.log, ...replies.flatMap((logs) => logs[index])])],
    );
  }

  async recordKeys() {
    const keys = [...new Set((await this.quorum.ask((node) => node.recordKeys())).flat())];
    const records = await Promise.all(keys.map((key) => this.current(key)));
    return keys.filter((_, index) => records[index].value.body !== null);
  }

  private async current(key: string): Promise<Pick<Vote, 'value' | 'expiresIn'>> {
    const latest = this.latest(await this.questions.add({ key, ballot: '', restoring: true }));
    return latest.chosen ? latest : this.agree(key, true);
  }

  private async agree(key: string, restoring: boolean, swap?: SwapRequest) {
    let proposed = false;
    for (let round = 0; round < MAX_ROUNDS; round++) {
      const ballot = this.nextBallot();
      const promises = await this.propose({ key, ballot, restoring });
      if (promises) {
        const { value, expiresIn, chosen } = this.latest(promises);
        if (!chosen) {
          // A write that reached only some nodes may have won: finish it before building on it.
          if (await this.propose({ key, ballot, restoring, value, ttl: expiresIn })) continue;
        } else if (value.body !== swap?.expected) {
          // A rival may have finished this call's own earlier write.
          return { swapped: proposed && value.body === swap?.next, value, expiresIn };
        } else {
          proposed = true;
          const next = { body: swap.next, log: swap.log, earlier: value.log };
          const ttl = swap.next === null ? 0 : (swap.ttl ?? expiresIn);
          if (await this.propose({ key, ballot, restoring, value: next, ttl, keep: swap.keep })) {
            return { swapped: true, value: next, expiresIn: ttl };
          }
        }
      }
      // The first refusal usually means only that this proposer's round number was behind.
      if (promises || round > 0) await sleep(this.clock, Math.random() * 4 * (round + 1) ** 1.5);
    }
    throw this.quorum.noQuorum('too many writers at once');
  }

  private nextBallot(): string {
    return String(++this.round).padStart(ROUND_DIGITS, '0') + this.proposer;
  }

  /** The agreeing votes, if they are a majority. */
  private async propose(question: Question): Promise<Vote[] | undefined> {
    const votes = await this.questions.add(question);
    for (const { promised } of votes) {
      this.round = Math.max(this.round, Number(promised.slice(0, ROUND_DIGITS)));
    }
    const agreed = votes.filter(({ promised }) => promised === question.ballot);
    return agreed.length >= this.quorum.majority ? agreed : undefined;
  }

  private latest(votes: Vote[]) {
    const { accepted, value } = votes.reduce((a, b) => (b.accepted > a.accepted ? b : a));
    const holders = votes.filter((vote) => vote.accepted === accepted);
    return {
      value,
      expiresIn: Math.max(...holders.map((vote) => vote.expiresIn)),
      chosen: holders.length >= this.quorum.majority,
    };
  }

  /** A node that just lost its data counts only for putting records back, and only if the others are too few. */
  private async poll(batch: Question[]) {
    const sound = (replies: Vote[][]) => replies.filter(([vote]) => !vote.recovering);
    const enough = (replies: Vote[][]) => sound(replies).length >= this.quorum.majority;
    const replies = await this.quorum.ask((node) => node.vote(batch), enough);
    const counted = enough(replies) ? sound(replies) : replies;
    return batch.map(({ restoring }, index) =>
      restoring || enough(replies) ? counted.map((votes) => votes[index]) : recovering(),
    );
  }
}

const each = <Request, Answer>(requests: Request[], answer: (request: Request) => Promise<Answer>) =>
  Promise.all(requests.map((request) => answer(request).catch((error: Error) => error)));
