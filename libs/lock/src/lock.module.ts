import { ConfigurableModuleBuilder, Global, Inject, Module } from '@nestjs/common';
import { DiscoveryModule, ModulesContainer } from '@nestjs/core';
import { LOCK_OPTIONS, type LockModuleOptions } from './config/options.js';
import { LOCK_SETTINGS, resolveSettings, type Settings } from './config/settings.js';
import { ExclusiveJobsService } from './jobs/exclusive-jobs.service.js';
import { JobScheduler } from './jobs/job-scheduler.js';
import { JobsExplorer } from './jobs/jobs.explorer.js';
import { SkippedRunInterceptor } from './jobs/skipped-run.interceptor.js';
import { Lifecycle } from './lifecycle.js';
import { DistributedLockService } from './locks/distributed-lock.service.js';
import { LeaderElectionService } from './locks/leader-election.service.js';
import { Stores } from './stores/stores.js';

/**
 * Jobs must drain before any database closes, but Nest orders shutdown hooks by a module's distance from the root:
 * Nest 10 starts with the farthest, later versions with the nearest. So one module stands at each end, and both drain.
 */
function placeAt(distance: number, type: unknown, modules: ModulesContainer): void {
  for (const module of modules.values()) if (module.metatype === type) module.distance = distance;
}

/** One for each app, however often `LockModule` is imported. */
@Global()
@Module({
  imports: [DiscoveryModule],
  providers: [
    {
      provide: LOCK_SETTINGS,
      useFactory: (options?: LockModuleOptions) => resolveSettings(options),
      inject: [{ token: LOCK_OPTIONS, optional: true }],
    },
    { provide: Stores, useFactory: (settings: Settings) => Stores.open(settings), inject: [LOCK_SETTINGS] },
    DistributedLockService,
    LeaderElectionService,
    JobScheduler,
    JobsExplorer,
    ExclusiveJobsService,
    SkippedRunInterceptor,
    Lifecycle,
  ],
  exports: [
    LOCK_SETTINGS,
    DistributedLockService,
    LeaderElectionService,
    ExclusiveJobsService,
    Lifecycle,
    Stores,
    JobScheduler,
  ],
})
class LockCoreModule {
  constructor(
    @Inject(Lifecycle) private readonly lifecycle: Lifecycle,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    placeAt(Infinity, LockCoreModule, modules);
  }

  onModuleInit() {
    return this.lifecycle.init();
  }

  onModuleDestroy() {
    return this.lifecycle.drain();
  }

  onApplicationShutdown() {
    return this.lifecycle.close();
  }
}

/** Bootstraps last, so that no job starts before the providers it uses are ready. */
@Module({})
class LockEdgeModule {
  constructor(
    @Inject(Lifecycle) private readonly lifecycle: Lifecycle,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    placeAt(-1, LockEdgeModule, modules);
  }

  onApplicationBootstrap() {
    return this.lifecycle.bootstrap();
  }

  onModuleDestroy() {
    return this.lifecycle.drain();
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
