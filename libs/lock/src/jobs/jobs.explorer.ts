import { Inject, Injectable, type NestInterceptor, type Type } from '@nestjs/common';
import { DiscoveryService, ModuleRef } from '@nestjs/core';
import { SchedulerRegistry } from '@nestjs/schedule';
import type { Interceptor } from '../config/options.js';
import { LOCK_SETTINGS, type Settings } from '../config/settings.js';
import { LockConfigError, messageOf, quote } from '../errors.js';
import { type Method, methodName } from '../locks/wrap-method.js';
import { type Declaration, declarations, managed, unexplored } from './exclusive-cron.decorator.js';
import { ExclusiveJobsService } from './exclusive-jobs.service.js';
import type { JobLoop } from './job-loop.js';
import { parseJob } from './job-options.js';
import { JobScheduler } from './job-scheduler.js';
import { addCronEntry, addIntervalEntry } from './registry-entries.js';
import { parseSchedule } from './schedule.js';
import { hideFromScheduler, readSchedule, SCHEDULE_MODULE_OPTIONS } from './scheduler-metadata.js';
import { SkippedRunInterceptor } from './skipped-run.interceptor.js';

const INTERCEPTORS = '__interceptors__';

type Wrapper = ReturnType<DiscoveryService['getProviders']>[number];

/** Finds the `@ExclusiveCron` methods of the app and turns them into jobs. */
@Injectable()
export class JobsExplorer {
  private readonly found = new Map<string, { declaration: Declaration; type: unknown; loop: JobLoop }>();
  private readonly delays: unknown[] = [];
  private exploring?: Promise<void>;

  constructor(
    @Inject(DiscoveryService) private readonly discovery: DiscoveryService,
    @Inject(ModuleRef) private readonly moduleRef: ModuleRef,
    @Inject(JobScheduler) private readonly scheduler: JobScheduler,
    @Inject(ExclusiveJobsService) private readonly jobs: ExclusiveJobsService,
    @Inject(LOCK_SETTINGS) private readonly settings: Settings,
  ) {
    // Here, because every constructor runs before the scheduler's onModuleInit, whatever the order of imports.
    for (const declared of declarations.values()) declared.forEach(hideFromScheduler);
    unexplored.add(this);
  }

  provides(instance: object): boolean {
    return this.wrappers().some((wrapper) => wrapper.instance === instance);
  }

  /** Throws one error that names every method that cannot be scheduled. */
  explore(): Promise<void> {
    return (this.exploring ??= this.addAll().finally(() => unexplored.delete(this)));
  }

  close(): void {
    unexplored.delete(this);
    for (const timer of this.delays) this.settings.clock.clearTimer(timer);
  }

  private wrappers(): Wrapper[] {
    return [...this.discovery.getControllers(), ...this.discovery.getProviders()];
  }

  private async addAll(): Promise<void> {
    const { attemptInterceptor = SkippedRunInterceptor, interceptors = [] } = this.settings;
    this.scheduler.runner.aroundAttempts = await this.instantiate(
      attemptInterceptor ? [attemptInterceptor] : [],
    );
    this.jobs.useInterceptors(...(await this.instantiate(interceptors)));

    const problems = new Set<string>();
    for (const wrapper of this.wrappers()) {
      if (wrapper.isAlias) continue;
      const prototype = wrapper.instance
        ? Object.getPrototypeOf(wrapper.instance)
        : wrapper.metatype?.prototype;
      if (wrapper.instance && inherited(prototype).length && !managed.has(wrapper.instance)) {
        managed.set(wrapper.instance, new Map());
      }
      // A method that overrides a job without a decorator is no job, as with a plain @Cron.
      for (const declaration of inherited(prototype).filter(
        (job) => Reflect.get(job.prototype, job.property) === prototype[job.property],
      )) {
        await this.add(wrapper, declaration, methodName(prototype, declaration.property)).catch(
          (error: unknown) => problems.add(messageOf(error)),
        );
      }
    }
    if (problems.size) throw new LockConfigError(...problems);
  }

  private async add(wrapper: Wrapper, declaration: Declaration, name: string): Promise<void> {
    const { instance } = wrapper;
    const { property, key, ttl, options } = declaration;
    if (!wrapper.isDependencyTreeStatic() || wrapper.isTransient) {
      throw new Error(
        `${name} has @ExclusiveCron, but its provider is transient, request-scoped or depends on something that is; move the job to a singleton`,
      );
    }
    const twin = this.found.get(key);
    // A provider listed twice is one job.
    const loop =
      twin?.declaration === declaration && twin.type === instance.constructor
        ? twin.loop
        : await this.schedule(wrapper, declaration, name, parseJob(key, ttl, options, name));
    this.found.set(key, { declaration, type: instance.constructor, loop });
    managed.get(instance)!.set(property, (body) => loop.call(body));
  }

  private async schedule(
    { instance, host }: Wrapper,
    declaration: Declaration,
    name: string,
    policy: ReturnType<typeof parseJob>,
  ): Promise<JobLoop> {
    const { cron, interval, name: entry = policy.key } = readSchedule(declaration);
    if (!cron === !interval) {
      throw new Error(`${name} has @ExclusiveCron, so it needs exactly one of @Cron and @Interval`);
    }
    const registry = this.provider<SchedulerRegistry>(SchedulerRegistry);
    if (!registry) {
      throw new Error(`${name} has @ExclusiveCron, but the app does not import ScheduleModule.forRoot()`);
    }

    const method: Method = instance[declaration.property];
    const own = [instance.constructor, method].flatMap(
      (target): Interceptor[] => Reflect.getMetadata(INTERCEPTORS, target) ?? [],
    );
    const loop = this.scheduler.add({
      policy,
      name,
      schedule: parseSchedule(cron ? { ...cron, cron: cron.cronTime } : { every: interval!.timeout }, name),
      handler: { type: instance.constructor, method },
      interceptors: await this.instantiate(own, host?.getProviderByKey<ModuleRef>(ModuleRef).instance),
      body: (run) => instance[declaration.property](run),
    });

    const enabled = this.provider<{ cronJobs?: boolean; intervals?: boolean }>(SCHEDULE_MODULE_OPTIONS) ?? {};
    if ((cron ? enabled.cronJobs : enabled.intervals) === false) return loop;
    if (registry.doesExist(cron ? 'cron' : 'interval', entry)) {
      throw new Error(`${name} cannot enter SchedulerRegistry as ${quote(entry)}: that name is taken`);
    }
    const start = () => void this.scheduler.start(loop);
    if (cron) {
      addCronEntry(registry, entry, cron, loop, this.scheduler, () =>
        loop.wanted ? this.jobs.trigger(policy.key) : instance[declaration.property](),
      );
    } else loop.job.cancelled = addIntervalEntry(registry, entry);

    if (cron?.disabled) return loop;
    if (cron?.initialDelay) this.delays.push(this.settings.clock.setTimer(start, cron.initialDelay));
    else start();
    return loop;
  }

  private provider<T>(token: unknown): T | undefined {
    return this.discovery.getProviders().find((wrapper) => wrapper.token === token)?.instance;
  }

  private instantiate(interceptors: Interceptor[], moduleRef = this.moduleRef): Promise<NestInterceptor[]> {
    const instance = async (type: Type<NestInterceptor>) => {
      try {
        return moduleRef.get(type, { strict: false });
      } catch {
        return moduleRef.create(type);
      }
    };
    return Promise.all(
      interceptors.map(async (interceptor) =>
        typeof interceptor === 'function' ? instance(interceptor) : interceptor,
      ),
    );
  }
}

function inherited(prototype: object | null | undefined): Declaration[] {
  return prototype
    ? [...(declarations.get(prototype) ?? []), ...inherited(Object.getPrototypeOf(prototype))]
    : [];
}
