export { type ConformanceCase, storeConformance } from './conformance/store-conformance.js';
export type { ConformanceTarget } from './conformance/rig.js';
export { conformanceChild } from './conformance/process-cases.js';
export { LockTester } from './lock-tester.js';
export { LockTestingModule, type LockTestingOptions } from './lock-testing.module.js';
