import {
  type CallHandler,
  type ExecutionContext,
  Inject,
  Module,
  type OnApplicationShutdown,
  type OnModuleInit,
} from '@nestjs/common';
import { type Meter, metrics, SpanStatusCode, trace } from '@opentelemetry/api';
import { finalize, Subscription, tap } from 'rxjs';
import { ExclusiveJobsService } from '../jobs/exclusive-jobs.service.js';
import type { CronRun } from '../jobs/run/cron-run.js';
import { isCausedByShutdown } from '../jobs/run/ending.js';
import { DistributedLockService } from '../locks/distributed-lock.service.js';
import { ignore } from '../util/clock.js';
import { messageOf } from '../util/text.js';
import { reusedIfSlow } from '../util/reused-if-slow.js';

const SCOPE = 'nestjs-exclusive-cron';
/** Jobs past this many share one label, and so do the stored schedules of one handler. Lock keys are never labels. */
const MAX_JOB_LABELS = 100;
const OTHER = '(other)';
const SECONDS = {
  unit: 's',
  advice: { explicitBucketBoundaries: [0.001, 0.005, 0.025, 0.1, 0.5, 1, 5, 30, 120, 600, 3600] },
};

/** A span for each run and metrics, on the app's global OpenTelemetry providers. Set those before the app boots. */
@Module({})
export class TelemetryModule implements OnModuleInit, OnApplicationShutdown {
  private readonly labelled = new Set<string>();
  private readonly listening = new Subscription();

  constructor(
    @Inject(ExclusiveJobsService) private readonly jobs: ExclusiveJobsService,
    @Inject(DistributedLockService) private readonly locks: DistributedLockService,
  ) {}

  onModuleInit(): void {
    const meter = metrics.getMeter(SCOPE);
    this.jobs.useInterceptors({ intercept: traceRun });
    this.countEvents(meter);
    this.observeStore(meter);
  }

  onApplicationShutdown(): void {
    this.listening.unsubscribe();
  }

  private label({ key, handler }: { key: string; handler?: string }) {
    if (handler !== undefined) return { 'job.key': `(${handler})` };
    if (this.labelled.size < MAX_JOB_LABELS) this.labelled.add(key);
    return { 'job.key': this.labelled.has(key) ? key : OTHER };
  }

  private countEvents(meter: Meter): void {
    const outcomes = meter.createCounter('exclusive_cron.outcomes', {
      description: 'How attempts at ticks ended',
    });
    const duration = meter.createHistogram('exclusive_cron.run.duration', {
      ...SECONDS,
      description: 'From the start of a run to its end',
    });
    const lateness = meter.createHistogram('exclusive_cron.run.lateness', {
      ...SECONDS,
      description: 'From a tick to the start of its first run',
    });
    const acquisitions = meter.createCounter('exclusive_cron.acquisitions', {
      description: 'Lock requests, by result',
    });
    const wait = meter.createHistogram('exclusive_cron.lock.wait', {
      ...SECONDS,
      description: 'From asking for a lock to the answer',
    });
    const lost = meter.createCounter('exclusive_cron.leases.lost', {
      description: 'Leases that ended under their holder',
    });
    // A rate needs a sample from before the first failure.
    for (const result of ['acquired', 'unguarded', 'held', 'timeout', 'store-down', 'aborted']) {
      acquisitions.add(0, { result });
    }

    this.listening.add(
      this.jobs.events.subscribe((event) => {
        if (event.status === 'rescheduled') return;
        const job = this.label(event);
        if (event.status === 'started') {
          if (event.attempt === 1 && !event.manual) {
            lateness.record((Number(event.startedAt) - Number(event.scheduledAt)) / 1000, job);
          }
          return;
        }
        outcomes.add(1, { ...job, status: event.status, ...('reason' in event && { reason: event.reason }) });
        if ('endedAt' in event) {
          duration.record((Number(event.endedAt) - Number(event.startedAt)) / 1000, job);
        }
        if (event.status === 'lease-lost') lost.add(1, { kind: 'job' });
      }),
    );
    this.listening.add(
      this.locks.events.subscribe((event) => {
        if (event.type === 'lost') return lost.add(1, { kind: 'lock', reason: event.reason });
        acquisitions.add(1, {
          result: event.type === 'refused' ? event.cause : event.guarded ? 'acquired' : 'unguarded',
        });
        wait.record(event.waited / 1000);
      }),
    );
  }

  /** Read from the store at each collection, so every instance reports the whole fleet, also one that runs nothing. */
  private observeStore(meter: Meter): void {
    const up = meter.createObservableGauge('exclusive_cron.store.up', {
      description: '1 while the store answers and grants',
    });
    const offset = meter.createObservableGauge('exclusive_cron.clock.offset', {
      unit: 's',
      description: "This instance's clock minus the store's",
    });
    const overdue = meter.createObservableGauge('exclusive_cron.job.overdue', {
      description: 'Jobs with a tick that no instance has dealt with',
    });
    const nextTick = meter.createObservableGauge('exclusive_cron.job.next_tick', {
      unit: 's',
      description: 'Unix time of the next tick',
    });
    const lastSuccess = meter.createObservableGauge('exclusive_cron.job.last_success', {
      unit: 's',
      description: 'Unix time of the last success',
    });
    const gauges = [up, offset, overdue, nextTick, lastSuccess];

    const labelsSeen = new Set<string>();
    const listJobs = reusedIfSlow(() => this.jobs.list());
    const observe: Parameters<Meter['addBatchObservableCallback']>[0] = async (result) => {
      const { state, clockOffset } = this.locks.status();
      result.observe(up, Number(state === 'up'));
      result.observe(offset, clockOffset / 1000);
      const jobs = await listJobs().catch(ignore);
      if (!jobs) return;
      // The SDK goes on reporting a label's last value, so that of a job that is gone must become 0.
      const overdueByLabel = new Map([...labelsSeen].map((name) => [name, 0]));
      for (const job of jobs) {
        const label = this.label(job);
        const name = label['job.key'];
        labelsSeen.add(name);
        overdueByLabel.set(name, (overdueByLabel.get(name) ?? 0) + Number(job.overdue));
        if (name !== job.key) continue;
        const succeeded =
          job.lastSuccess ??
          (await this.jobs.history(job.key).catch(() => [])).find(({ outcome }) => outcome === 'succeeded')
            ?.endedAt;
        if (job.nextTick) result.observe(nextTick, Number(job.nextTick) / 1000, label);
        if (succeeded) result.observe(lastSuccess, Number(succeeded) / 1000, label);
      }
      for (const [name, count] of overdueByLabel) result.observe(overdue, count, { 'job.key': name });
    };
    meter.addBatchObservableCallback(observe, gauges);
    this.listening.add(() => meter.removeBatchObservableCallback(observe, gauges));
  }
}

function traceRun(context: ExecutionContext, next: CallHandler) {
  const { key, scheduledAt, attempt, guarded, stopping } = context.getArgByIndex<CronRun>(0);
  const attributes = {
    'job.key': key,
    'job.scheduled_at': scheduledAt.toISOString(),
    'job.attempt': attempt,
    'job.guarded': guarded,
  };
  return trace.getTracer(SCOPE).startActiveSpan(`job ${key}`, { attributes, root: true }, (span) =>
    next.handle().pipe(
      tap({
        error: (error) => {
          // A handover is no failure.
          if (stopping.aborted && isCausedByShutdown(error)) return;
          span.setStatus({ code: SpanStatusCode.ERROR, message: messageOf(error) });
        },
      }),
      finalize(() => span.end()),
    ),
  );
}
