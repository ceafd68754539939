import type { INestApplicationContext, Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import type { LockModuleOptions } from '../config/options.js';
import { UNLISTED } from '../jobs/fleet/presence.js';
import { LockModule } from '../lock.module.js';

class QuietApp {}

/** A quiet app of nothing but `LockModule` and `providers`, for the conformance suite and, unlisted, for the command line. */
export const openApp = (
  options: LockModuleOptions,
  { unlisted = false, providers = [] as Type[] } = {},
): Promise<INestApplicationContext> =>
  NestFactory.createApplicationContext(
    {
      module: QuietApp,
      global: true,
      imports: [LockModule.forRoot(options)],
      providers: [{ provide: UNLISTED, useValue: unlisted }, ...providers],
      exports: [UNLISTED],
    },
    { logger: false, abortOnError: false },
  );
