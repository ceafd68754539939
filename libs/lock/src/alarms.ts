import type { Clock } from './clock.js';

interface Moment<Sleeper> {
  at: number;
  alarms: Alarm<Sleeper>[];
  timer?: unknown;
}

/** A sleeper's place among the alarms. It knows where it is, so that moving it needs no search and no hashing. */
export class Alarm<Sleeper> {
  moment: Moment<Sleeper> | undefined = undefined;
  index = 0;

  constructor(readonly sleeper: Sleeper) {}
}

/** One timer for all that are due at the same moment. */
export class Alarms<Sleeper> {
  size = 0;
  private readonly moments = new Map<number, Moment<Sleeper>>();
  /** The moment emptied last keeps its timer, because the next brief lease will want the same one. */
  private spare?: Moment<Sleeper>;
  /** At shutdown nothing may linger, because a timer keeps the process alive. */
  protected closing = false;

  constructor(
    private readonly clock: Clock,
    readonly now: () => number,
    private readonly wake: (due: Sleeper[], now: number) => void,
  ) {}

  get sleepers(): Sleeper[] {
    return [...this.moments.values()].flatMap(({ alarms }) => alarms.map(({ sleeper }) => sleeper));
  }

  set(alarm: Alarm<Sleeper>, at: number): void {
    if (alarm.moment?.at === at) return;
    this.clear(alarm);
    let moment = this.moments.get(at);
    if (!moment) {
      this.moments.set(at, (moment = { at, alarms: [], timer: undefined }));
      this.arm(moment);
    }
    alarm.moment = moment;
    alarm.index = moment.alarms.push(alarm) - 1;
    this.size++;
  }

  clear(alarm: Alarm<Sleeper>): void {
    const { moment, index } = alarm;
    if (!moment) return;
    alarm.moment = undefined;
    this.size--;
    const last = moment.alarms.pop()!;
    if (last !== alarm) (moment.alarms[index] = last).index = index;
    if (!moment.alarms.length && moment !== this.spare) {
      this.dropSpare();
      this.spare = moment;
    }
    if (this.closing) this.dropSpare();
  }

  /** Once every alarm is cleared, this leaves no timer running. */
  dropSpare(): void {
    const { spare } = this;
    this.spare = undefined;
    if (!spare || spare.alarms.length) return;
    this.clock.clearTimer(spare.timer);
    this.moments.delete(spare.at);
  }

  /** For when `now` has moved against the timers. */
  rearm(): void {
    for (const moment of this.moments.values()) this.arm(moment);
  }

  private arm(moment: Moment<Sleeper>): void {
    if (moment.at === Infinity) return;
    this.clock.clearTimer(moment.timer);
    moment.timer = this.clock.setTimer(() => this.ring(moment), moment.at - this.now());
  }

  private ring(moment: Moment<Sleeper>): void {
    const now = this.now();
    if (now < moment.at) return this.arm(moment);
    this.moments.delete(moment.at);
    if (moment === this.spare) this.spare = undefined;
    this.size -= moment.alarms.length;
    for (const alarm of moment.alarms) alarm.moment = undefined;
    this.wake(
      moment.alarms.map(({ sleeper }) => sleeper),
      now,
    );
  }
}
