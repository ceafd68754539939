import { Inject, Injectable, Logger } from '@nestjs/common';
import { DiscoveryService, ModulesContainer } from '@nestjs/core';
import { LOCK_SETTINGS, type Settings } from '../config/settings.js';
import { LockConfigError } from '../errors.js';
import type { JobBody } from '../jobs/job.js';
import type { JobLoop } from '../jobs/scheduler/job-loop.js';
import type { LeaderCandidate } from '../locks/campaign.js';
import { DistributedLockService } from '../locks/distributed-lock.service.js';
import { messageOf } from '../util/text.js';
import { DeclaredJobs, metadataCarriers } from './declared-jobs.js';
import { type JobDeclaration, jobDeclarations, jobsOf } from './decorators/exclusive-cron.decorator.js';
import { type HandlerDeclaration, handlersOf } from './decorators/job-handler.decorator.js';
import { type ElectionDeclaration, electionOf } from './decorators/leader-election.decorator.js';
import { methodName } from './decorators/wrap-method.js';
import { InterceptorChain } from './interceptor-chain.js';
import { hideFromScheduler, type Provider, providersOf } from './internals.js';
import { type OpenApp, openApps, rememberApp } from './open-apps.js';
import { SkippedRunInterceptor } from './skipped-run.interceptor.js';

const NOT_A_SINGLETON =
  'but its provider is transient, request-scoped or depends on something that is; move it to a singleton';

/** Finds the app's jobs and leaders at boot, and afterwards tells decorated methods which objects are the app's. */
@Injectable()
export class Explorer implements OpenApp {
  readonly candidates = new Map<LeaderCandidate, ElectionDeclaration>();
  /** Every object that the app had at boot, with the loops of its jobs. */
  private readonly loops = new WeakMap<object, Map<string | symbol, JobLoop>>();
  private readonly logger = new Logger('LockModule');
  private readonly makersSeen = new WeakSet<object>();
  private modulesSeen = 0;
  private exploring?: Promise<void>;

  constructor(
    @Inject(DistributedLockService) readonly locks: DistributedLockService,
    @Inject(DiscoveryService) private readonly discovery: DiscoveryService,
    @Inject(ModulesContainer) private readonly modules: ModulesContainer,
    @Inject(DeclaredJobs) private readonly jobs: DeclaredJobs,
    @Inject(InterceptorChain) private readonly interceptors: InterceptorChain,
    @Inject(LOCK_SETTINGS) private readonly settings: Settings,
  ) {
    // Here, because every constructor runs before the scheduler's onModuleInit. The store's clock fires these instead.
    for (const declaration of [...jobDeclarations.values()].flat()) {
      metadataCarriers(declaration).forEach(hideFromScheduler);
    }
    openApps.add(this);
  }

  /** Throws one error that names everything that cannot be scheduled or elected. */
  explore(): Promise<void> {
    return (this.exploring ??= this.findAll());
  }

  /** Nest runs no hook in a lazily loaded module, so its jobs and leaders would otherwise be idle without a word. */
  reportLateModules(): void {
    if (this.modules.size === this.modulesSeen) return;
    this.modulesSeen = this.modules.size;
    for (const { maker } of providersOf(this.discovery)) {
      const prototype: object | undefined = maker && Reflect.get(maker, 'prototype');
      if (!prototype || this.makersSeen.has(maker!)) continue;
      this.makersSeen.add(maker!);
      const sample = Object.create(prototype);
      if (!electionOf(maker) && jobsOf(sample).length + handlersOf(sample).length === 0) continue;
      this.logger.error(
        `${prototype.constructor.name} has a job or a leader, but was loaded after the boot, so that will never run. Import its module from the start`,
      );
    }
  }

  close(): void {
    openApps.delete(this);
  }

  provides(instance: object): boolean {
    // The container does not keep the objects of a class that is not a singleton.
    return providersOf(this.discovery).some((provider) =>
      provider.isSingleton ? provider.instance === instance : provider.maker === instance.constructor,
    );
  }

  async callJob(instance: object, property: string | symbol, body: JobBody): Promise<unknown> {
    await this.explore();
    const loop = this.loops.get(instance)?.get(property);
    if (loop) return loop.call(body);
    throw new LockConfigError(
      `${methodName(instance, property)} has @ExclusiveCron, but its provider was made after the boot, as in a lazily loaded module, so it has no job and no lock. Import its module from the start`,
    );
  }

  private async findAll(): Promise<void> {
    const { attemptInterceptor = SkippedRunInterceptor, interceptors = [] } = this.settings;
    this.interceptors.useForAttempts(
      await this.jobs.instantiate(attemptInterceptor ? [attemptInterceptor] : []),
    );
    this.interceptors.use(await this.jobs.instantiate(interceptors));

    const problems = new Set<string>();
    const app = providersOf(this.discovery);
    for (const provider of app) {
      const { instance, maker } = provider;
      if (maker) this.makersSeen.add(maker);
      if (!instance) continue;
      rememberApp(instance, this);
      if (!this.loops.has(instance)) this.loops.set(instance, new Map());

      const election = electionOf(Object.getPrototypeOf(instance)?.constructor);
      if (election && provider.isSingleton) this.candidates.set(instance as LeaderCandidate, election);
      else if (election) problems.add(`${instance.constructor.name} has @LeaderElection, ${NOT_A_SINGLETON}`);

      const note = (error: unknown) => problems.add(messageOf(error));
      for (const declaration of jobsOf(instance)) await this.addJob(provider, declaration, app).catch(note);
      for (const declaration of handlersOf(instance)) {
        await this.addHandler(provider, declaration).catch(note);
      }
    }
    if (problems.size > 0) throw new LockConfigError(...problems);
  }

  private async addHandler(provider: Provider, declaration: HandlerDeclaration): Promise<void> {
    const name = methodName(provider.instance!, declaration.property);
    if (!provider.isSingleton) throw new Error(`${name} has @JobHandler, ${NOT_A_SINGLETON}`);
    await this.jobs.addHandler(provider, declaration, name);
  }

  private async addJob(provider: Provider, declaration: JobDeclaration, app: Provider[]): Promise<void> {
    const name = methodName(provider.instance!, declaration.property);
    if (!provider.isSingleton) throw new Error(`${name} has @ExclusiveCron, ${NOT_A_SINGLETON}`);
    const loop = await this.jobs.add({ provider, declaration, name }, app);
    this.loops.get(provider.instance!)!.set(declaration.property, loop);
  }
}
