import { randomUUID } from 'node:crypto';
import { contractCases } from './contract-cases.js';
import { deployCases } from './deploy-cases.js';
import { jobCases } from './job-cases.js';
import { lockCases } from './lock-cases.js';
import { processCases } from './process-cases.js';
import { dataLossCases, recoveryCases, wakeUpCases } from './recovery-cases.js';
import { type ConformanceTarget, Rig } from './rig.js';
import { storedCases } from './stored-cases.js';

export interface ConformanceCase {
  name: string;
  run: () => Promise<void>;
}

/** The cases that every store must pass, for any test runner. Allow each 30 s. */
export function storeConformance(target: ConformanceTarget): ConformanceCase[] {
  const prefix = `conformance-${randomUUID()}`;
  const cases = {
    ...contractCases,
    ...lockCases,
    ...jobCases,
    ...deployCases,
    ...storedCases,
    ...(target.wakeUps === false ? {} : wakeUpCases),
    ...(target.childModule === false ? {} : processCases),
  };
  const disruptive = { ...recoveryCases, ...(target.loseData === false ? {} : dataLossCases) };
  return Object.entries({ ...cases, ...disruptive }).map(([name, check], index) => ({
    name,
    async run() {
      const { store } = await target.options();
      // A prefix of its own lets it run beside the other cases, where the store can serve several.
      const isApart = name in disruptive && (!store || 'forPrefix' in store);
      const rig = new Rig(target, isApart ? `${prefix}-${index}` : prefix);
      try {
        await check(rig);
      } finally {
        await rig.close();
      }
    },
  }));
}
