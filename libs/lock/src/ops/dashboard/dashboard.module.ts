import {
  type CanActivate,
  Controller,
  type DynamicModule,
  Module,
  type ModuleMetadata,
  type Type,
  UseGuards,
} from '@nestjs/common';
import { LockConfigError } from '../../errors.js';
import { DashboardController } from './dashboard.controller.js';
import { DASHBOARD_TOKEN } from './dashboard.guard.js';
import { Overview } from './overview.js';

const MIN_TOKEN_LENGTH = 16;

export interface DashboardOptions extends Pick<ModuleMetadata, 'imports'> {
  /** Default `cron`. */
  path?: string;
  /** The app's own guard, for every route. `imports` supplies what it injects. */
  guard?: Type<CanActivate> | CanActivate;
  /** A secret of at least 16 characters, which the page asks for. */
  token?: string;
}

@Module({})
export class DashboardModule {
  static forRoot({ path = 'cron', guard, token: given, imports }: DashboardOptions = {}): DynamicModule {
    const token = given?.trim();
    if (!guard && !token) {
      throw new LockConfigError('DashboardModule needs a guard or a token: it can pause and trigger jobs');
    }
    if (token && !(token.length >= MIN_TOKEN_LENGTH && /^[!-~]+$/.test(token))) {
      throw new LockConfigError(
        `The dashboard's token must be at least ${MIN_TOKEN_LENGTH} ASCII characters, without spaces`,
      );
    }

    @Controller(path)
    @UseGuards(...(guard ? [guard] : []))
    class MountedDashboardController extends DashboardController {}

    return {
      module: DashboardModule,
      imports,
      controllers: [MountedDashboardController],
      providers: [Overview, { provide: DASHBOARD_TOKEN, useValue: token ?? '' }],
    };
  }
}
