/** @type {import('jest').Config} */
export default {
  roots: ['<rootDir>/test'],
  // `npm run test:integration` overrides this. Those suites need more than Node and Redis.
  testPathIgnorePatterns: ['/test/integration/'],
  testMatch: ['**/*.spec.ts'],
  transform: { '\\.ts$': '@swc/jest' },
  extensionsToTreatAsEsm: ['.ts'],
  testTimeout: 30_000,
  // Most tests wait on Redis and on timers, not on the processor.
  maxWorkers: 3,
};
