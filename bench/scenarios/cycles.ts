import { defineBenchmark, type Variant } from '../harness/benchmark.ts';
import type { TopologyName } from '../harness/topologies.ts';
import type { Scenario } from '../harness/scenario.ts';
import type { Workload } from '../worker/throughput.ts';
import { PEERS, WITH_LOCK } from './variants.ts';

type CycleVariant = Variant<Partial<Workload>>;

export const THROUGHPUT_METRIC = { metric: 'perSecond', unit: '/s', better: 'higher' } as const;

interface CycleBenchmark extends Partial<Workload> {
  name: string;
  topology?: TopologyName;
  durationMultiplier?: number;
  /** Each row's label and subject variant. A string labels a single `WITH_LOCK` row. */
  rows: string | [label: string, subject: CycleVariant][];
  references?: CycleVariant[];
  baseline?: CycleVariant;
  targetRatio?: number;
}

/** Measures acquire-release cycles per second. Default: 256 `withLock` callers against `PEERS`. */
export function defineCycleBenchmark(benchmark: CycleBenchmark): Scenario {
  const {
    name,
    topology,
    durationMultiplier,
    rows,
    references = PEERS,
    baseline,
    targetRatio,
    ...workload
  } = benchmark;
  const entries = typeof rows === 'string' ? [[rows, WITH_LOCK] as const] : rows;
  return defineBenchmark<'perSecond', Partial<Workload>>({
    name,
    topology,
    durationMultiplier,
    baseline,
    measure: async ({ workers: [worker], durationSeconds, input }) => ({
      perSecond: await worker.run('measureCycles', {
        callerCount: 256,
        ...workload,
        ...input,
        durationSeconds,
      }),
    }),
    rows: entries.map(([label, subject]) => ({
      ...THROUGHPUT_METRIC,
      label,
      subject,
      references,
      targetRatio,
    })),
  });
}

/** The reference for lock types that no peer supports. */
export const EXCLUSIVE_LOCK: CycleVariant[] = [
  { ...WITH_LOCK, label: 'exclusive lock (this library)' },
];
