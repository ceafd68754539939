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
          target: 'ES2022',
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

export default {
  // Many tests run real servers against real time, so files do not compete for cores.
  maxWorkers: 1,
  testTimeout: 60_000,
  globalSetup: '<rootDir>/dist/test/support/fetch-programs.js',
  projects: [
    {
      ...shared,
      displayName: 'main',
      testMatch: ['**/*.spec.ts'],
      testPathIgnorePatterns: ['/test/extra/', '/fixtures/'],
    },
    { ...shared, displayName: 'extra', testMatch: ['<rootDir>/test/extra/*.spec.ts'] },
  ],
};
