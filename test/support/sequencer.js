// The demo computes a lot, so it comes after enough others for the timed tests of fleet/jobs to be over.
const SLOWEST = [
  'packaging/install',
  'stores/conformance.spec',
  'fleet/stores',
  'fleet/jobs',
  'stores/redis',
  'stores/records',
  'fleet/demo',
  'infrastructure/data-loss',
  'infrastructure/connections',
  'infrastructure/rolling-restarts',
];

const rank = ({ path }) => {
  const index = SLOWEST.findIndex((name) => path.includes(name));
  return index < 0 ? SLOWEST.length : index;
};

/** Starts the slowest files first. On a fresh checkout jest would go by size, and start some of them last. */
export default class SlowestFirst {
  sort(tests) {
    return tests.toSorted((a, b) => rank(a) - rank(b));
  }

  cacheResults() {}
}
