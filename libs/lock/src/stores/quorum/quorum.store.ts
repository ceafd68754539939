import { type Clock, ignore, within } from '../../util/clock.js';
import { kindOf, recovering, refused, toStoreError } from '../client/failure.js';
import { StoreClock } from '../client/store-clock.js';
import type {
  Finding,
  Heartbeat,
  HeartbeatRequest,
  LockStore,
  LogRequest,
  RecordRenewal,
  StoreHint,
  SwapRequest,
} from '../lock-store.js';
import type { Acceptor } from './acceptor.js';
import { QuorumLeases } from './quorum-leases.js';
import { QuorumRecords } from './quorum-records.js';
import { Quorum } from './quorum.js';

/** A store made of stores. Its clock is their median, and its epoch changes when any of theirs does. */
export class QuorumStore extends QuorumLeases implements LockStore {
  private readonly records: QuorumRecords;
  private readonly states: { time: StoreClock; last?: Heartbeat }[];
  private epoch = 0;
  /** A node's answer can come after the heartbeat's, and show a reset that the caller does not know of yet. */
  private reportedEpoch = 0;
  private onHint?: (hint: StoreHint) => void;

  constructor(
    private readonly nodes: Acceptor[],
    private readonly clock: Clock,
    private readonly nodeTimeout: number,
  ) {
    super(new Quorum(nodes, clock, nodeTimeout));
    this.records = new QuorumRecords(this.quorum, clock);
    this.states = nodes.map(() => ({ time: new StoreClock(clock) }));
  }

  async heartbeat(request?: HeartbeatRequest): Promise<Heartbeat> {
    const first = this.states.every(({ last }) => last === undefined);
    const beats = this.nodes.map((_, index) => this.beatOn(index, request));
    if (first) await this.hearEveryNode(beats);
    const { majority } = this.quorum;
    const sound = (answers: Heartbeat[]) =>
      answers.filter(({ grace, obstacle }) => grace <= 0 && !obstacle).length >= majority;
    const answers = await this.quorum.ask((_, index) => beats[index], sound);

    const servers = this.nodes.map(({ server }) => server).filter(Boolean);
    if (new Set(servers).size < servers.length) {
      throw refused('two nodes of the quorum are the same Redis server, and they must be independent');
    }
    const times = this.times();
    const obstacles = answers.flatMap(({ obstacle }) => obstacle ?? []);
    const latest = this.states.map(({ last }) => last);
    this.reportedEpoch = this.epoch;
    return {
      now: times[Math.floor((times.length - 1) / 2)],
      epoch: String(this.epoch),
      grace: answers.map(({ grace }) => grace).sort((a, b) => a - b)[majority - 1],
      obstacle: answers.length - obstacles.length < majority ? obstacles[0] : undefined,
      // An announcement reaches a majority, so listening to a majority hears it.
      notifies: latest.filter((answer) => answer?.notifies).length >= majority,
      feedVersion: latest.map((answer) => answer?.feedVersion).join(),
      renewed: answers.filter(({ renewed }) => renewed).length >= majority,
    };
  }

  watch(listener: (hint: StoreHint) => void): void {
    this.onHint = listener;
    for (const node of this.nodes) node.watch?.(listener);
  }

  async announce() {
    await this.quorum.ask(async (node) => node.announce?.());
  }

  read(keys: string[]) {
    return this.inEpoch(this.records.read(keys));
  }

  swap(requests: SwapRequest[], restoring: boolean) {
    return this.epoch === this.reportedEpoch
      ? this.inEpoch(this.records.swap(requests, restoring))
      : Promise.reject(recovering());
  }

  renewRecords(requests: RecordRenewal[]) {
    return this.records.renewRecords(requests);
  }

  logs(requests: LogRequest[]) {
    return this.records.logs(requests);
  }

  recordKeys(onPage?: () => void) {
    return this.records.recordKeys(onPage);
  }

  async diagnose(): Promise<Finding[]> {
    const silent = (index: number): Finding[] => [
      { check: `node ${index + 1} reachability`, level: 'fail', detail: 'no answer' },
    ];
    const findings = await Promise.all(
      this.nodes.map(async (node, index) =>
        within(this.clock, 2 * this.nodeTimeout, node.diagnose?.() ?? Promise.resolve([]), () =>
          silent(index),
        ),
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

  /**
   * At boot, a node that is heard a moment late would sit out until the next heartbeat. And one that refuses the
   * settings must fail the boot: the others would hide it until the day that it is needed.
   */
  private async hearEveryNode(beats: Promise<unknown>[]): Promise<void> {
    const checks = beats.map((beat, index) =>
      beat.catch((error: unknown) => {
        const failure = toStoreError(error);
        if (kindOf(failure) === 'refused') throw refused(`node ${index + 1}: ${failure.detail}`);
      }),
    );
    await within(this.clock, this.nodeTimeout / 5, Promise.all(checks).then(ignore), ignore);
  }

  /** A silent node keeps its last estimate, so the median does not jump when it goes. */
  private times(): number[] {
    return this.states
      .filter(({ time }) => time.measured)
      .map(({ time }) => time.now())
      .sort((a, b) => a - b);
  }

  /** An answer from nodes that were reset must not be taken for the record's latest state. */
  private async inEpoch<T>(answering: Promise<T>): Promise<T> {
    const answer = await answering;
    if (this.epoch !== this.reportedEpoch) throw recovering();
    return answer;
  }

  private async beatOn(index: number, request?: HeartbeatRequest): Promise<Heartbeat> {
    const state = this.states[index];
    const sentAt = this.clock.monotonic();
    const answer = await this.nodes[index].heartbeat(request).catch((error: unknown) => {
      state.last &&= { ...state.last, notifies: false };
      throw error;
    });
    state.time.measure(answer.now, sentAt);
    const wasReset = state.last !== undefined && state.last.epoch !== answer.epoch;
    state.last = answer;
    if (wasReset) {
      this.epoch++;
      this.onHint?.('changed');
    }
    return answer;
  }
}
