import { Inject, Injectable } from '@nestjs/common';
import { ignore } from '../clock.js';
import { LOCK_SETTINGS, type Settings } from '../config/settings.js';
import { LockConfigError, quote } from '../errors.js';
import type { StoreLink } from '../stores/store-link.js';
import { Stores } from '../stores/stores.js';
import { CLOCK_STEP } from './explain-skip.js';
import { JobAlarms } from './job-alarms.js';
import { JobLoop, type LoopServices } from './job-loop.js';
import { recordKey } from './job-record.js';
import { JobRunner } from './job-runner.js';
import type { Job } from './job.js';
import { Ledger } from './ledger.js';
import { NoticeBoard, NOTICES } from './notice-board.js';

const MAX_JOBS = 50_000;

/** This instance's jobs, and what wakes them besides their ticks. */
@Injectable()
export class JobScheduler {
  readonly runner: JobRunner;
  readonly loops = new Map<string, JobLoop>();
  /** Jobs start only between the app's bootstrap and its shutdown. */
  phase: 'booting' | 'running' | 'closing' = 'booting';
  private readonly services = new Map<StoreLink, LoopServices>();
  private readonly board: NoticeBoard;

  constructor(
    @Inject(Stores) private readonly stores: Stores,
    @Inject(LOCK_SETTINGS) private readonly settings: Settings,
  ) {
    this.runner = new JobRunner(settings);
    const boardLink = stores.linkFor(NOTICES);
    this.board = new NoticeBoard(boardLink, (flush) => settings.clock.defer(flush));
    boardLink.on('ready', () => void (this.loops.size && this.phase === 'running' && this.readNotices()));
    for (const link of stores.links) this.listenTo(link);
  }

  ledgerFor(key: string): Ledger {
    return new Ledger(key, this.stores.linkFor(recordKey(key)), this.settings.historyLimit);
  }

  add(job: Job): JobLoop {
    const { key } = job.policy;
    const other = this.loops.get(key);
    if (other) {
      throw new LockConfigError(
        `Job key ${quote(key)} is used twice: by ${other.job.name} and by ${job.name}`,
      );
    }
    if (this.loops.size >= MAX_JOBS) throw new LockConfigError(`This instance already has ${MAX_JOBS} jobs`);
    const ledger = this.ledgerFor(key);
    const loop = new JobLoop(job, ledger, this.services.get(ledger.link)!);
    this.loops.set(key, loop);
    return loop;
  }

  async start(loop: JobLoop): Promise<void> {
    loop.wanted = this.phase !== 'closing';
    if (this.phase === 'running') await loop.start();
  }

  remove(loop: JobLoop): void {
    loop.stop();
    this.loops.delete(loop.job.policy.key);
  }

  async bootstrap(): Promise<void> {
    if (this.loops.size) await this.board.news();
    this.phase = 'running';
    await Promise.all([...this.loops.values()].filter((loop) => loop.wanted).map((loop) => loop.start()));
  }

  /** Nothing new starts from here on. */
  stopAll(): void {
    this.phase = 'closing';
    for (const loop of this.loops.values()) loop.stop();
  }

  /** A job was changed by hand: tell this instance now, and the others by their next heartbeat. */
  async changed(key: string): Promise<void> {
    await Promise.all([this.loops.get(key)?.wake(), this.board.post(key)]);
  }

  private async readNotices(): Promise<void> {
    const news = await this.board.news();
    for (const key of news === 'all' ? this.loops.keys() : new Set(news)) void this.loops.get(key)?.wake();
  }

  private listenTo(link: StoreLink): void {
    const { settings, runner } = this;
    const alarms = new JobAlarms(link.time, settings.clock);
    const stalled = new Set<JobLoop>();
    const loops = () => [...this.loops.values()].filter((loop) => loop.ledger.link === link);
    this.services.set(link, {
      settings,
      runner,
      alarms,
      stalled,
      notify: (key) => void runner.work.track(this.board.post(key)),
    });

    link.on('ready', () => stalled.forEach((loop) => void loop.wake()));
    link.on('forgot', () =>
      loops().forEach(({ ledger }) => void ledger.exclusively(async () => {}).catch(ignore)),
    );
    link.on('clock', (step, first) => {
      alarms.shift(step);
      if (first || Math.abs(step) > CLOCK_STEP) for (const loop of loops()) loop.clockStepped(step, first);
    });
  }
}
