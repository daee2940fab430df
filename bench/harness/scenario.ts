import type { Topology, TopologyName } from './topologies.ts';

export interface Settings {
  roundCount: number;
  durationSeconds: number;
  shouldSkipPeers: boolean;
  shouldProfile: boolean;
}

export interface MetricFormat {
  unit: string;
  better: 'higher' | 'lower';
}

/** The samples of one variant, one per round. */
export interface Result {
  label: string;
  samples: number[];
}

export interface ReportRow extends MetricFormat {
  label: string;
  subject: Result;
  /** The best of the variants that `subject` is compared with. */
  reference?: Result;
  baseline?: Result;
  /** The minimum factor by which `subject` must outperform `reference`. */
  targetRatio?: number;
}

export interface Scenario {
  name: string;
  topology: TopologyName;
  run(topology: Topology, settings: Settings): Promise<ReportRow[]>;
}
