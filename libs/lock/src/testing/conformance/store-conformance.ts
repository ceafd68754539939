import { randomUUID } from 'node:crypto';
import type { LockModuleOptions } from '../../config/options.js';
import { contractCases } from './contract-cases.js';
import { deployCases } from './deploy-cases.js';
import { jobCases } from './job-cases.js';
import { lockCases } from './lock-cases.js';
import { processCases } from './process-cases.js';
import { Rig } from './rig.js';
import { storedCases } from './stored-cases.js';

export interface ConformanceTarget {
  /** Options for one more client of the store. It starts empty, or keeps the suite's own prefix apart. */
  options: () => LockModuleOptions | Promise<LockModuleOptions>;
  /**
   * The path of a JavaScript module whose default export is `options`, for the cases with child processes. Not needed
   * with a `url`. `false` leaves those cases out, for a store that lives in one process.
   */
  childModule?: string | false;
}

export interface ConformanceCase {
  name: string;
  run: () => Promise<void>;
}

/** The cases that every store must pass, for any test runner. Allow each 30 s. */
export function storeConformance({ options, childModule }: ConformanceTarget): ConformanceCase[] {
  const prefix = `conformance-${randomUUID()}`;
  const cases = {
    ...contractCases,
    ...lockCases,
    ...jobCases,
    ...deployCases,
    ...storedCases,
    ...(childModule === false ? {} : processCases),
  };
  return Object.entries(cases).map(([name, check]) => ({
    name,
    async run() {
      const rig = new Rig(options, prefix, childModule || undefined);
      try {
        await check(rig);
      } finally {
        await rig.close();
      }
    },
  }));
}
