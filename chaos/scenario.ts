import type { Violation } from './checker/violation.ts';
import type { FaultRecord, Outcome } from './history.ts';
import type { SCHEDULES } from './schedule.ts';
import type { ImplementationUnderTest } from './worker/protocol.ts';

export const TOPOLOGIES = ['sentinel', 'cluster', 'quorum', 'single'] as const;
export type Topology = (typeof TOPOLOGIES)[number];

/** One implementation, topology and schedule. It runs until it reaches both minimum counts. */
export interface Scenario {
  seed: string;
  topology: Topology;
  schedule: keyof typeof SCHEDULES;
  implementation: ImplementationUnderTest;
  minFaultCount: number;
  minAcquisitionCount: number;
}

export interface ScenarioResult {
  startedAt: number;
  durationSeconds: number;
  faultRecords: FaultRecord[];
  acquisitionCount: number;
  outcomeCounts: Partial<Record<Outcome | 'killed', number>>;
  overlapCount: number;
  violations: Violation[];
}

export function getScenarioName({ topology, schedule, implementation }: Scenario): string {
  if (implementation === 'released') return `control-0.1.0-${topology}`;
  return implementation === 'library' ? `${schedule}-${topology}` : `control-${implementation}`;
}
