import { ConfigurableModuleBuilder, Global, Inject, Module } from '@nestjs/common';
import { DiscoveryModule, ModulesContainer } from '@nestjs/core';
import { LOCK_OPTIONS, LOCK_TESTING_OPTIONS, type LockModuleOptions } from './config/options.js';
import { LOCK_SETTINGS, resolveSettings, type Settings } from './config/settings.js';
import { ExclusiveJobsService } from './jobs/exclusive-jobs.service.js';
import { Fleet } from './jobs/fleet/fleet.js';
import { Presence } from './jobs/fleet/presence.js';
import { JobCommands } from './jobs/job-commands.js';
import { JobLocks } from './jobs/job-locks.js';
import { JobQueries } from './jobs/job-queries.js';
import { JobRepositories } from './jobs/record/job-repositories.js';
import { JobEvents } from './jobs/run/job-events.js';
import { RunInterceptors } from './jobs/run/run-interceptors.js';
import { JobScheduler } from './jobs/scheduler/job-scheduler.js';
import { StoredCommands } from './jobs/stored/stored-commands.js';
import { LockProvider } from './locks/acquire/lock-provider.js';
import { DistributedLockService } from './locks/distributed-lock.service.js';
import { LeaderElectionService } from './locks/leader-election.service.js';
import { LeaseManager } from './locks/lease/lease-manager.js';
import { WithLockRunner } from './locks/with-lock-runner.js';
import { DeclaredJobs } from './nest/declared-jobs.js';
import { Explorer } from './nest/explorer.js';
import { InterceptorChain } from './nest/interceptor-chain.js';
import { placeInHookOrder } from './nest/internals.js';
import { Lifecycle } from './nest/lifecycle.js';
import { SkippedRunInterceptor } from './nest/skipped-run.interceptor.js';
import { StoreClient } from './stores/client/store-client.js';

// The library must be the first to start and drain and the last to close, and Nest's versions disagree on which end of
// the hook order a shutdown begins at. So one module stands at each end, and both pass on the shutdown's hooks.

/** One for each app, however often `LockModule` is imported. */
@Global()
@Module({
  imports: [DiscoveryModule],
  providers: [
    {
      provide: LOCK_SETTINGS,
      useFactory: (testing?: LockModuleOptions, options?: LockModuleOptions) =>
        resolveSettings(testing ?? options),
      inject: [
        { token: LOCK_TESTING_OPTIONS, optional: true },
        { token: LOCK_OPTIONS, optional: true },
      ],
    },
    {
      provide: StoreClient,
      useFactory: (settings: Settings) => StoreClient.open(settings),
      inject: [LOCK_SETTINGS],
    },
    LeaseManager,
    LockProvider,
    WithLockRunner,
    DistributedLockService,
    LeaderElectionService,
    JobRepositories,
    JobEvents,
    Presence,
    Fleet,
    JobScheduler,
    JobQueries,
    JobCommands,
    StoredCommands,
    JobLocks,
    ExclusiveJobsService,
    InterceptorChain,
    { provide: RunInterceptors, useExisting: InterceptorChain },
    SkippedRunInterceptor,
    DeclaredJobs,
    Explorer,
    Lifecycle,
  ],
  exports: [
    DistributedLockService,
    LeaderElectionService,
    ExclusiveJobsService,
    // For `LockEdgeModule` and `LockTester`.
    Lifecycle,
    LOCK_SETTINGS,
    LeaseManager,
    JobScheduler,
  ],
})
class LockCoreModule {
  constructor(
    @Inject(Lifecycle) private readonly lifecycle: Lifecycle,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    placeInHookOrder(modules, LockCoreModule, 'first');
  }

  onModuleInit() {
    return this.lifecycle.init();
  }

  onModuleDestroy() {
    return this.lifecycle.drain();
  }

  onApplicationShutdown() {
    return this.lifecycle.moduleShutDown();
  }
}

@Module({})
class LockEdgeModule {
  constructor(
    @Inject(Lifecycle) private readonly lifecycle: Lifecycle,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    placeInHookOrder(modules, LockEdgeModule, 'last');
  }

  onApplicationBootstrap() {
    return this.lifecycle.bootstrap();
  }

  onModuleDestroy() {
    return this.lifecycle.drain();
  }

  onApplicationShutdown() {
    return this.lifecycle.moduleShutDown();
  }
}

const { ConfigurableModuleClass } = new ConfigurableModuleBuilder<LockModuleOptions>({
  optionsInjectionToken: LOCK_OPTIONS,
})
  .setClassMethodName('forRoot')
  .setFactoryMethodName('createLockOptions')
  .setExtras({}, (definition) => ({ ...definition, global: true, exports: [LOCK_OPTIONS] }))
  .build();

/** Global. Import it bare, or as `forRoot(options?)` or `forRootAsync(...)`. */
@Module({ imports: [LockCoreModule, LockEdgeModule] })
export class LockModule extends ConfigurableModuleClass {
  static override forRoot(options: LockModuleOptions = {}) {
    // Behind a factory: Nest 10 serialises a module's metadata to name it, and options can hold a whole client.
    return this.forRootAsync({ useFactory: () => options });
  }
}
