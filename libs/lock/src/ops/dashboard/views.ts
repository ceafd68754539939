import type { Settings } from '../../config/settings.js';
import type { ExclusiveJobsService } from '../../jobs/exclusive-jobs.service.js';
import type { HistoryOptions } from '../../jobs/job-queries.js';
import type { JobStatus } from '../../jobs/job-status.js';
import { type NewSchedule, parseOverride } from '../../jobs/schedule/override.js';
import { scheduleOf, type ScheduleSpec } from '../../jobs/schedule/schedule.js';
import type { DistributedLockService, HeldLock } from '../../locks/distributed-lock.service.js';
import { statusOfJob } from '../actions.js';
import {
  clockInWords,
  needsAttention,
  scheduleInWords,
  standingProblemOf,
  stateOf,
  whyWaiting,
  zoneOf,
} from '../in-words.js';
import { Survey } from './survey.js';

const PAGE_SIZE = 25;
const MAX_PROBLEMS = 10;
const MAX_FAILURES = 2000;
const MAX_LOCKS = 100;
const MAX_INSTANCES = 200;
const MAX_DISAGREEMENTS = 5;
const TIMELINE_ENTRIES = 60;
const JOB_ENTRIES = 200;
const NEXT_TICKS = 5;
/** Jobs that are read at once. Few enough that other calls to the store do not queue long behind them. */
const SURVEY_STEP = 500;

export interface Services {
  jobs: ExclusiveJobsService;
  locks: DistributedLockService;
  settings: Pick<Settings, 'prefix' | 'historyLimit' | 'clock'>;
}

export type OverviewView = Awaited<ReturnType<Views['overview']>>;
export type JobView = Awaited<ReturnType<Views['job']>>;
export type PreviewView = Awaited<ReturnType<Views['preview']>>;
export type ShownJob = ReturnType<typeof shown>;

export const storeTime = ({ settings, locks }: Services): number =>
  settings.clock.wall() - locks.status().clockOffset;

const oldestFirst = (a: HeldLock, b: HeldLock) => Number(a.since ?? 0) - Number(b.since ?? 0);
const matching = (filter: string) => (key: string) => key.toLowerCase().includes(filter.trim().toLowerCase());

const shown = (job: JobStatus, timelineEntries = Infinity) => ({
  ...job,
  state: stateOf(job),
  zone: zoneOf(job),
  words: job.error ? '' : scheduleInWords(job.schedule),
  problem: standingProblemOf(job),
  hasOlderHistory: (job.history?.length ?? 0) >= timelineEntries,
  waiting: job.waiting.map((run) => ({ ...run, why: whyWaiting(job, run) })),
  disagreeing: job.disagreeing.map(({ instance, schedule }) => ({
    instance,
    words: scheduleInWords(schedule),
  })),
});

/** What the page shows. The jobs on the screen are read afresh; which jobs those are comes from surveys of them all. */
export class Views {
  private readonly jobs: ExclusiveJobsService;
  private readonly keys = new Survey(() => this.jobs.keys());
  private readonly troubles = new Survey(() => this.findTroubles());
  private readonly failures = new Survey(() => this.findFailures());
  private readonly locks = new Survey(async () => (await this.services.locks.list()).sort(oldestFirst));

  constructor(private readonly services: Services) {
    this.jobs = services.jobs;
  }

  async overview({ filter, lockFilter, page: wanted }: { filter: string; lockFilter: string; page: number }) {
    const [keys, troubles, failures, locks, instances] = await Promise.all([
      this.keys.get(),
      this.troubles.get(),
      this.failures.get(),
      this.locks.get(),
      this.jobs.instances(),
    ]);
    const { troubled = [], disagreeing = [] } = troubles?.result ?? {};
    const isTroubled = new Set(troubled);
    const found = [...troubled, ...(keys?.result ?? []).filter((key) => !isTroubled.has(key))].filter(
      matching(filter),
    );
    const pages = Math.max(1, Math.ceil(found.length / PAGE_SIZE));
    const page = Math.min(Math.max(0, Math.floor(wanted)), pages - 1);
    const failed = failures?.result.slice(0, MAX_PROBLEMS) ?? [];
    const failedKeys = failed.map(({ key }) => key);
    const [onPage, noteworthy] = await Promise.all([
      this.jobs.list({
        keys: found.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE),
        history: TIMELINE_ENTRIES,
      }),
      this.jobs.list({
        keys: [...new Set([...troubled.slice(0, MAX_PROBLEMS), ...failedKeys, ...disagreeing])],
      }),
    ]);
    const held = locks?.result.filter(({ key }) => matching(lockFilter)(key)) ?? [];
    return {
      /** Unset while the jobs are still being listed, and `survey` while they are still being checked. */
      total: keys?.result.length,
      survey: troubles &&
        failures && {
          troubled: new Set([...troubled, ...failures.result.map(({ key }) => key)]).size,
          age: Math.max(troubles.age, failures.age),
        },
      filter,
      found: found.length,
      page,
      pages,
      jobs: onPage.map((job) => shown(job, Math.min(TIMELINE_ENTRIES, this.services.settings.historyLimit))),
      /** Those that need attention, that have failed of late, or that instances disagree on. */
      noteworthy: noteworthy.map((job) => shown(job)),
      failures: failed,
      instances: instances.slice(0, MAX_INSTANCES).map(({ jobs, ...instance }) => ({
        ...instance,
        jobCount: jobs.length,
        clock: clockInWords(instance.clockOffset),
      })),
      lockCount: locks && held.length,
      locks: held.slice(0, MAX_LOCKS),
    };
  }

  async job(key: string, filters: Pick<HistoryOptions, 'failed' | 'since'>) {
    const job = await statusOfJob(this.jobs, key);
    const entries = job.error ? [] : await this.jobs.history(key, { ...filters, limit: JOB_ENTRIES });
    return {
      job: shown(job),
      entries: entries.map((entry) => ({
        ...entry,
        words: entry.schedule && scheduleInWords(entry.schedule),
      })),
      nextTicks: job.error || job.disabled ? [] : this.nextTicks(job.schedule),
    };
  }

  async preview(key: string, given: NewSchedule) {
    const schedule = parseOverride(key, given, (await statusOfJob(this.jobs, key)).schedule);
    return { words: scheduleInWords(schedule), zone: zoneOf({ schedule }), ticks: this.nextTicks(schedule) };
  }

  private nextTicks(spec: ScheduleSpec): number[] {
    const schedule = scheduleOf(spec);
    const ticks: number[] = [];
    let tick = schedule.next(storeTime(this.services));
    for (; tick < Infinity && ticks.length < NEXT_TICKS; tick = schedule.next(tick)) ticks.push(tick);
    return ticks;
  }

  /** Each job's last tick that is still wrong, and how many others it has. */
  private async findFailures() {
    const byJob = Map.groupBy(
      await this.jobs.failures({ since: '24h', limit: MAX_FAILURES }),
      ({ key }) => key,
    );
    return [...byJob.values()].map(([latest, ...earlier]) => ({ ...latest, earlier: earlier.length }));
  }

  private async findTroubles() {
    const keys = await this.jobs.keys();
    const [troubled, disagreeing]: string[][] = [[], []];
    for (let first = 0; first < keys.length; first += SURVEY_STEP) {
      for (const job of await this.jobs.list({ keys: keys.slice(first, first + SURVEY_STEP) })) {
        if (needsAttention(job)) troubled.push(job.key);
        if (job.disagreeing.length > 0 && disagreeing.length < MAX_DISAGREEMENTS) disagreeing.push(job.key);
      }
    }
    return { troubled, disagreeing };
  }
}
