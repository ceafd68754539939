export {
  type ConformanceCase,
  type ConformanceTarget,
  storeConformance,
} from './conformance/store-conformance.js';
export { conformanceChild } from './conformance/process-cases.js';
export { LockTester } from './lock-tester.js';
export { LockTestingModule, type LockTestingOptions } from './lock-testing.module.js';
