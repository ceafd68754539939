import {
  type CanActivate,
  Controller,
  type DynamicModule,
  Module,
  type ModuleMetadata,
  type Type,
  UseGuards,
  VERSION_NEUTRAL,
} from '@nestjs/common';
import { LOCK_SETTINGS, type Settings } from '../../config/settings.js';
import { LockConfigError } from '../../errors.js';
import { ExclusiveJobsService } from '../../jobs/exclusive-jobs.service.js';
import { DistributedLockService } from '../../locks/distributed-lock.service.js';
import { DashboardApi } from './dashboard-api.js';
import { DashboardController } from './dashboard.controller.js';

const MIN_TOKEN_LENGTH = 16;

export interface DashboardOptions extends Pick<ModuleMetadata, 'imports'> {
  /** Default `cron`. */
  path?: string;
  /** The app's own guard, for every route. `imports` supplies what it injects. */
  guard?: Type<CanActivate> | CanActivate;
  /** A secret of at least 16 characters, which the page asks for. */
  token?: string;
  /** Shows, but changes nothing, and hides checkpoints and `data`. */
  readOnly?: boolean;
}

@Module({})
export class DashboardModule {
  static forRoot({
    path = 'cron',
    guard,
    token: given,
    readOnly = false,
    imports,
  }: DashboardOptions = {}): DynamicModule {
    const token = given?.trim();
    if (!guard && !token) {
      throw new LockConfigError('DashboardModule needs a guard or a token: it can pause and trigger jobs');
    }
    if (token && !(token.length >= MIN_TOKEN_LENGTH && /^[!-~]+$/.test(token))) {
      throw new LockConfigError(
        `The dashboard's token must be at least ${MIN_TOKEN_LENGTH} ASCII characters, without spaces`,
      );
    }

    // A browser cannot ask for a version of a page.
    @Controller({ path, version: VERSION_NEUTRAL })
    @UseGuards(...(guard ? [guard] : []))
    class MountedDashboardController extends DashboardController {}

    return {
      module: DashboardModule,
      imports,
      controllers: [MountedDashboardController],
      providers: [
        {
          provide: DashboardApi,
          inject: [ExclusiveJobsService, DistributedLockService, LOCK_SETTINGS],
          useFactory: (jobs: ExclusiveJobsService, locks: DistributedLockService, settings: Settings) =>
            new DashboardApi({ jobs, locks, settings }, { token, readOnly }),
        },
      ],
    };
  }
}
