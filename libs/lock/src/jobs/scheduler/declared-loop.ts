import { TimedEntry } from '../../util/time-buckets.js';
import type { Job } from '../job.js';
import { startOf } from '../record/job-record.js';
import type { JobRepository } from '../record/job-repository.js';
import type { Schedule } from '../schedule/schedule.js';
import type { Dispatcher, Wakeable } from './dispatch.js';
import { JobLoop, type LoopServices } from './job-loop.js';

/** The loop of a job in this instance's code. It wakes at every tick, and tells the fleet which schedule it has. */
export class DeclaredLoop extends JobLoop implements Wakeable {
  private readonly timer = new TimedEntry<Wakeable>(this);
  /** When this instance got its schedule, on the monotonic clock. */
  private declaredAt: number;

  constructor(
    job: Job,
    repository: JobRepository,
    private readonly dispatcher: Dispatcher,
    services: LoopServices,
  ) {
    super(job, repository, services);
    this.declaredAt = services.settings.clock.monotonic();
  }

  get lastClaim(): Wakeable['lastClaim'] {
    const claim = this.repository.record?.claim;
    return claim && { startedAt: startOf(claim), ranHere: claim.token === this.state.lastToken };
  }

  /** `bootTime` is how long the process has been booting, for a job that starts with it. */
  start(bootTime = 0): Promise<void> {
    const { state, job } = this;
    if (!state.started) {
      state.start(this.now(), this.now() - bootTime);
      this.tellFleet();
      const { date } = state.schedule;
      if (date !== undefined && state.nextTick() === Infinity) {
        this.services.events.datePassed(job.policy.key, date);
      }
    }
    return this.wake();
  }

  stop(): void {
    this.state.stop();
    this.dispatcher.clear(this.timer);
    this.tellFleet();
  }

  /** Gives this instance another schedule, which comes into force as that of a new instance would. */
  declare(schedule: Schedule): void {
    this.state.declare(schedule);
    this.declaredAt = this.services.settings.clock.monotonic();
    this.tellFleet();
    if (this.state.active) void this.wake();
  }

  protected passOnWake(): Promise<unknown> {
    if (this.state.started && this.job.isCleared?.()) this.stop();
    return this.pass({ mayClaim: true });
  }

  protected passEnded(): void {
    const { state } = this;
    if (!state.active) return;
    this.dispatcher.set(this.timer, Math.min(this.wait.wakeAt, state.timetable.startOf(state.nextTick())));
  }

  private tellFleet(): void {
    const { job, state } = this;
    const declaration = { schedule: state.declared.spec, at: this.declaredAt, jitter: job.policy.jitter };
    const { presence } = this.services.fleet;
    if (state.started) presence.declare(job.policy.key, declaration);
    else presence.declare(job.policy.key, job.disabled ? { ...declaration, disabled: true } : undefined);
  }
}
