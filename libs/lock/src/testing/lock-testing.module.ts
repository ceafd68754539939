import { type DynamicModule, Module } from '@nestjs/common';
import type { LockModuleOptions } from '../config/options.js';
import { LockModule } from '../lock.module.js';
import { LockTester, TestBed } from './lock-tester.js';

export interface LockTestingOptions extends Omit<
  LockModuleOptions,
  'url' | 'redis' | 'pool' | 'store' | 'clock'
> {
  /** Where the clock starts. Default: the real time. */
  now?: Date | string | number;
}

/** `LockModule` on a memory store and a clock that only `LockTester` moves. Import it before the app's own modules. */
@Module({})
export class LockTestingModule {
  static forRoot({ now = Date.now(), ...options }: LockTestingOptions = {}): DynamicModule {
    const bed = new TestBed(new Date(now).getTime());
    return {
      module: LockTestingModule,
      imports: [LockModule.forRoot({ ...options, store: bed.store, clock: bed.clock })],
      providers: [{ provide: TestBed, useFactory: () => bed }, LockTester],
      exports: [LockTester],
    };
  }
}
