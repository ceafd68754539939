const shared = {
  extensionsToTreatAsEsm: ['.ts'],
  transform: {
    '\\.ts$': [
      'ts-jest',
      {
        useESM: true,
        tsconfig: {
          module: 'ESNext',
          moduleResolution: 'bundler',
          target: 'ES2024',
          isolatedModules: true,
          esModuleInterop: true,
          experimentalDecorators: true,
          emitDecoratorMetadata: true,
        },
      },
    ],
  },
  moduleNameMapper: {
    '^nestjs-exclusive-cron$': '<rootDir>/libs/lock/src/index.ts',
    '^nestjs-exclusive-cron/testing$': '<rootDir>/libs/lock/src/testing/index.ts',
    '^nestjs-exclusive-cron/dashboard$': '<rootDir>/libs/lock/src/ops/dashboard/index.ts',
    '^nestjs-exclusive-cron/(health|telemetry)$': '<rootDir>/libs/lock/src/ops/$1.ts',
    '^(\\.{1,2}/.*)\\.js$': '$1',
  },
  roots: ['<rootDir>/libs/lock/src', '<rootDir>/src', '<rootDir>/test'],
};

/** These mostly wait on real servers and real time, so they run side by side, but not beside the tests that compute. */
const ON_SERVERS = ['/test/fleet/', '/test/stores/', '/test/upgrade/', '/test/ops/cli'];

export default {
  maxWorkers: 4,
  testSequencer: '<rootDir>/test/support/sequencer.js',
  testTimeout: 60_000,
  globalSetup: '<rootDir>/dist/test/support/fetch-programs.js',
  projects: [
    {
      ...shared,
      displayName: 'main',
      testMatch: ['**/*.spec.ts'],
      testPathIgnorePatterns: [...ON_SERVERS, '/test/extra/', '/test/infrastructure/', '/fixtures/'],
    },
    { ...shared, displayName: 'servers', testRegex: ON_SERVERS.map((path) => `${path}.*\\.spec\\.ts$`) },
    { ...shared, displayName: 'infrastructure', testMatch: ['<rootDir>/test/infrastructure/*.spec.ts'] },
    { ...shared, displayName: 'extra', testMatch: ['<rootDir>/test/extra/*.spec.ts'] },
  ],
};
