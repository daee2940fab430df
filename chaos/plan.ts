import { type Scenario, TOPOLOGIES } from './scenario.ts';

/** Minimums per topology. The long run's four total 500 faults and 1,000,000 acquisitions. */
const RUN_SIZES = {
  long: {
    guarantee: { minFaultCount: 125, minAcquisitionCount: 250_000 },
    beyond: { minFaultCount: 12, minAcquisitionCount: 0 },
    released: { minFaultCount: 40, minAcquisitionCount: 0 },
    releasedTopologies: ['single', 'quorum', 'cluster'],
  },
  short: {
    guarantee: { minFaultCount: 15, minAcquisitionCount: 0 },
    beyond: { minFaultCount: 2, minAcquisitionCount: 0 },
    released: { minFaultCount: 8, minAcquisitionCount: 0 },
    releasedTopologies: ['single'],
  },
} as const;

/** Returns the scenarios of a run, longest first. */
export function planScenarios(size: keyof typeof RUN_SIZES, seed: string): Scenario[] {
  const libraryScenarios = (['guarantee', 'beyond'] as const).flatMap((schedule) =>
    TOPOLOGIES.map((topology): Scenario => ({
      seed,
      topology,
      schedule,
      implementation: 'library',
      ...RUN_SIZES[size][schedule],
    })),
  );
  const controls = (['no-grace', 'set-nx'] as const).map((implementation): Scenario => ({
    seed,
    topology: 'single',
    schedule: 'reboots',
    implementation,
    minFaultCount: 2,
    minAcquisitionCount: 0,
  }));
  const releasedControls = RUN_SIZES[size].releasedTopologies.map((topology): Scenario => ({
    seed,
    topology,
    schedule: 'guarantee',
    implementation: 'released',
    ...RUN_SIZES[size].released,
  }));
  return [...libraryScenarios, ...releasedControls, ...controls];
}
