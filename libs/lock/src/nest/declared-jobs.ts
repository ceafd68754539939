import { Inject, Injectable, type NestInterceptor, Optional, type Type } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import { SchedulerRegistry } from '@nestjs/schedule';
import { type Interceptor, LOCK_TESTING_OPTIONS } from '../config/options.js';
import { LOCK_SETTINGS, type Settings } from '../config/settings.js';
import { ExclusiveJobsService } from '../jobs/exclusive-jobs.service.js';
import { parseHandler, parseJob } from '../jobs/policy/job-options.js';
import type { CronRun } from '../jobs/run/cron-run.js';
import { parseSchedule } from '../jobs/schedule/schedule.js';
import type { DeclaredLoop } from '../jobs/scheduler/declared-loop.js';
import { JobScheduler } from '../jobs/scheduler/job-scheduler.js';
import { quote } from '../util/text.js';
import type { JobDeclaration } from './decorators/exclusive-cron.decorator.js';
import type { HandlerDeclaration } from './decorators/job-handler.decorator.js';
import type { Method } from './decorators/wrap-method.js';
import { interceptorsOn, isSchedulerEnabled, type Provider, readSchedulerMetadata } from './internals.js';
import { isSameProvider, takesOtherArgument } from './job-checks.js';
import { addIntervalEntry, ExclusiveCronJob } from './scheduler-registry.js';

/** A decorated method on one provider. */
export interface FoundJob {
  provider: Provider;
  declaration: JobDeclaration;
  /** `Class.method`. */
  name: string;
}

/** The functions that a scheduler decorator may have marked, depending on whether it is above or below ours. */
export const metadataCarriers = ({ prototype, property, wrapper }: JobDeclaration): object[] => [
  Reflect.get(prototype, property),
  wrapper,
];

/** Turns `@ExclusiveCron` methods into jobs, which it enters in `SchedulerRegistry`, and `@JobHandler` methods into handlers. */
@Injectable()
export class DeclaredJobs {
  private readonly byKey = new Map<string, FoundJob & { loop: DeclaredLoop }>();
  private readonly handlerProviders = new Map<HandlerDeclaration, Provider>();
  private readonly cronEntries: ExclusiveCronJob[] = [];

  constructor(
    @Inject(JobScheduler) private readonly scheduler: JobScheduler,
    @Inject(ExclusiveJobsService) private readonly jobs: ExclusiveJobsService,
    @Inject(ModuleRef) private readonly moduleRef: ModuleRef,
    @Inject(LOCK_SETTINGS) private readonly settings: Settings,
    @Optional() @Inject(LOCK_TESTING_OPTIONS) private readonly testingOptions?: object,
  ) {}

  /** `app` is every provider of the app. Throws if the method cannot be a job. */
  async add(found: FoundJob, app: Provider[]): Promise<DeclaredLoop> {
    const { provider, declaration, name } = found;
    if (takesOtherArgument(declaration)) {
      throw new Error(
        `${name} has @ExclusiveCron, so its first argument is the run: declare it as "run?: CronRun"`,
      );
    }
    const twin = this.byKey.get(declaration.key);
    if (twin?.declaration === declaration && isSameProvider(twin.provider, provider)) return twin.loop;
    const loop = await this.schedule(found, app);
    this.byKey.set(declaration.key, { ...found, loop });
    return loop;
  }

  /** Throws if the method cannot be a handler. */
  async addHandler(provider: Provider, declaration: HandlerDeclaration, name: string): Promise<void> {
    const { name: handlerName, ttl, options, property } = declaration;
    const twin = this.handlerProviders.get(declaration);
    if (twin && isSameProvider(twin, provider)) return;
    this.handlerProviders.set(declaration, provider);
    const policy = parseHandler(handlerName, ttl, options, name);
    this.scheduler.addHandler({ policy, name, ...(await this.methodOf(provider, property)) });
  }

  /** Also cancels the starts that wait for an `initialDelay`. */
  stopAll(): void {
    for (const entry of this.cronEntries) entry.stop();
  }

  /** Classes are taken from the app if it has them, and otherwise made. */
  instantiate(interceptors: Interceptor[], moduleRef = this.moduleRef): Promise<NestInterceptor[]> {
    const instanceOf = async (type: Type<NestInterceptor>) => {
      try {
        return moduleRef.get(type, { strict: false });
      } catch {
        return moduleRef.create(type);
      }
    };
    return Promise.all(interceptors.map(async (one) => (typeof one === 'function' ? instanceOf(one) : one)));
  }

  private async schedule({ provider, declaration, name }: FoundJob, app: Provider[]): Promise<DeclaredLoop> {
    const instance = provider.instance as Record<string | symbol, Method>;
    const { property, key, ttl, options } = declaration;
    const policy = parseJob(key, ttl, options, name);
    const { cron, interval, name: entryName = key } = readSchedulerMetadata(metadataCarriers(declaration));
    if (!cron === !interval) {
      throw new Error(`${name} has @ExclusiveCron, so it needs exactly one of @Cron and @Interval`);
    }
    const registry = this.registryIn(app, name);

    const loop = this.scheduler.add({
      policy,
      name,
      schedule: parseSchedule(cron ? { ...cron, cron: cron.cronTime } : { every: interval!.timeout }, name),
      ...(await this.methodOf(provider, property)),
    });

    if (!isSchedulerEnabled(app, cron ? 'cronJobs' : 'intervals')) return loop;
    if (registry.doesExist(cron ? 'cron' : 'interval', entryName)) {
      throw new Error(`${name} cannot enter SchedulerRegistry as ${quote(entryName)}: that name is taken`);
    }
    if (!cron) {
      loop.job.isCleared = addIntervalEntry(registry, entryName);
      void this.scheduler.start(loop);
      return loop;
    }

    // A stopped instance would never take up a trigger, so it runs the method itself. One that runs no jobs leaves it to others.
    const fire = async () => {
      const mayTrigger = this.scheduler.isStarted(loop) || !this.settings.runJobs;
      await (mayTrigger ? this.jobs.trigger(key) : instance[property]());
    };
    const entry = new ExclusiveCronJob(cron, loop, this.scheduler, fire);
    // The app's copy of `cron` may be another version.
    registry.addCronJob(entryName, entry as never);
    this.cronEntries.push(entry);
    if (cron.disabled) this.scheduler.disable(loop);
    else if (cron.initialDelay) entry.startAfter(cron.initialDelay, this.settings.clock);
    else entry.start();
    return loop;
  }

  private async methodOf(provider: Provider, property: string | symbol) {
    const instance = provider.instance as Record<string | symbol, Method>;
    const handler = { type: instance.constructor as Type, method: instance[property] };
    const own = [...interceptorsOn(handler.type), ...interceptorsOn(handler.method)];
    const interceptors = await this.instantiate(own, provider.moduleRef());
    return { handler, interceptors, body: (run: CronRun) => instance[property](run) };
  }

  private registryIn(app: Provider[], name: string): SchedulerRegistry {
    const registry = app.find(({ token }) => token === SchedulerRegistry)?.instance;
    if (registry) return registry as SchedulerRegistry;
    // The test of a feature module need not import what only the root module does.
    if (this.testingOptions || !this.settings.runJobs) return new SchedulerRegistry();
    throw new Error(
      `${name} has @ExclusiveCron, but the app does not import ScheduleModule.forRoot(). If this process is to run no jobs, set runJobs: false or LOCK_RUN_JOBS=false`,
    );
  }
}
