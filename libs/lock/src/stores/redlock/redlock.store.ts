import { type Clock, ignore, within } from '../../clock.js';
import { LockConfigError } from '../../errors.js';
import type { Finding, LockStore, SwapRequest } from '../lock-store.js';
import { StoreClock } from '../store-clock.js';
import { QuorumLeases } from './quorum-leases.js';
import { QuorumRecords } from './quorum-records.js';
import { Quorum } from './quorum.js';
import type { Voter } from './voter.js';

/** A store made of stores. Its clock is their median, and its epoch changes when any of theirs does. */
export class RedlockStore extends QuorumLeases implements LockStore {
  private readonly records: QuorumRecords;
  private readonly states: { time: StoreClock; epoch?: string }[];
  private epoch = 0;

  constructor(
    private readonly nodes: Voter[],
    private readonly clock: Clock,
    private readonly nodeTimeout: number,
  ) {
    super(new Quorum(nodes, clock, nodeTimeout));
    this.records = new QuorumRecords(this.quorum, clock);
    this.states = nodes.map(() => ({ time: new StoreClock(clock) }));
  }

  async heartbeat() {
    const first = this.states.every(({ epoch }) => epoch === undefined);
    const beats = this.nodes.map((_, index) => this.listenTo(index));
    // A node that is heard a moment late at boot would otherwise sit out until the next heartbeat.
    if (first) await within(this.clock, this.nodeTimeout / 5, Promise.allSettled(beats).then(ignore), ignore);
    const sound = (graces: number[]) => graces.filter((grace) => grace <= 0).length >= this.quorum.majority;
    const graces = await this.quorum.ask((_, index) => beats[index], sound);

    const servers = this.nodes.map(({ server }) => server).filter(Boolean);
    if (new Set(servers).size < servers.length) {
      throw new LockConfigError(
        'Two nodes of the quorum are the same Redis server: they must be independent',
      );
    }
    const times = this.times();
    return {
      now: times[(times.length - 1) >> 1],
      epoch: String(this.epoch),
      grace: graces.sort((a, b) => a - b)[this.quorum.majority - 1],
    };
  }

  read(keys: string[]) {
    return this.records.read(keys);
  }

  swap(requests: SwapRequest[], restoring: boolean) {
    return this.records.swap(requests, restoring);
  }

  logs(requests: { key: string; limit: number }[]) {
    return this.records.logs(requests);
  }

  recordKeys() {
    return this.records.recordKeys();
  }

  async diagnose(): Promise<Finding[]> {
    const silent = (index: number): Finding[] => [
      { check: `node ${index + 1} reachability`, level: 'fail', detail: 'no answer' },
    ];
    const findings = await Promise.all(
      this.nodes.map(async (node, index) =>
        within(this.clock, this.nodeTimeout, node.diagnose?.() ?? Promise.resolve([]), () => silent(index)),
      ),
    );
    const times = this.times();
    const spread = Math.round(times.at(-1)! - times[0]);
    return [
      ...findings.flat(),
      {
        check: 'node clocks',
        level: spread > 1000 ? 'warn' : 'ok',
        detail: `within ${spread} ms of each other`,
      },
    ];
  }

  async close() {
    await Promise.all(this.nodes.map((node) => node.close()));
  }

  /** A silent node keeps its last estimate, so the median does not jump when it goes. */
  private times(): number[] {
    return this.states
      .filter(({ time }) => time.measured)
      .map(({ time }) => time.now())
      .sort((a, b) => a - b);
  }

  private async listenTo(index: number): Promise<number> {
    const state = this.states[index];
    const sentAt = this.clock.monotonic();
    const { now, epoch, grace } = await this.nodes[index].heartbeat();
    state.time.measure(now, sentAt);
    if (state.epoch !== undefined && state.epoch !== epoch) this.epoch++;
    state.epoch = epoch;
    return grace;
  }
}
