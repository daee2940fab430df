import type { AdapterConfiguration } from '../adapters/lock-adapter.ts';
import { getMedian } from '../statistics.ts';
import type { MetricFormat, ReportRow, Result, Scenario, Settings } from './scenario.ts';
import type { Topology, TopologyName } from './topologies.ts';
import { startWorkerPool, type WorkerPool } from './worker-pool.ts';

export interface Variant<Input = unknown> extends AdapterConfiguration {
  label: string;
  /** Variant-specific parameters, passed to `measure`. */
  input?: Input;
}

export interface Trial<Input> {
  workers: WorkerPool;
  topology: Topology;
  durationSeconds: number;
  input: Input | undefined;
}

export interface Comparison<Name extends string, Input> extends MetricFormat {
  label: string;
  /** The property of the result of `measure` to compare. */
  metric: Name;
  subject: Variant<Input>;
  /** `subject` is compared with the best of these. */
  references: Variant<Input>[];
  targetRatio?: number;
}

export interface Benchmark<Name extends string, Input> {
  name: string;
  topology?: TopologyName;
  /** Worker processes per variant. */
  processCount?: number;
  /** Node options for the worker processes of every variant. */
  execArgv?: string[];
  /** Multiplies the duration of every round. */
  durationMultiplier?: number;
  baseline?: Variant<Input>;
  /** Subtracts from each sample the sample of `baseline` in the same round. */
  shouldSubtractBaseline?: boolean;
  measure(trial: Trial<Input>): Promise<Record<Name, number>>;
  rows: Comparison<NoInfer<Name>, Input>[];
}

/** The number of a row's `references` that the screening round selects for the measured rounds. */
const MEASURED_VARIANT_COUNT = 2;

/**
 * Variants run sequentially, each in dedicated processes. If a row has more references than
 * `MEASURED_VARIANT_COUNT`, a short screening round selects the best. The measured rounds are
 * interleaved, so that drift in machine performance affects all variants equally.
 */
export function defineBenchmark<Name extends string, Input = never>(
  benchmark: Benchmark<Name, Input>,
): Scenario {
  return {
    name: benchmark.name,
    topology: benchmark.topology ?? 'single',
    run: (topology, settings) => runBenchmark(benchmark, topology, settings),
  };
}

async function runBenchmark<Name extends string, Input>(
  benchmark: Benchmark<Name, Input>,
  topology: Topology,
  settings: Settings,
): Promise<ReportRow[]> {
  type Measurements = Map<Variant<Input>, Record<Name, number>[]>;

  await using stack = new AsyncDisposableStack();
  const pools = new Map<Variant<Input>, WorkerPool>();
  const runRounds = async (
    variants: Set<Variant<Input>>,
    durationSeconds: number,
    roundCount: number,
  ): Promise<Measurements> => {
    const measurements: Measurements = new Map();
    for (let round = 0; round <= roundCount; round++) {
      for (const variant of variants) {
        if (!pools.has(variant)) {
          const fileName = `${benchmark.name}-${variant.label}`.replaceAll(/\W+/g, '-');
          const options = {
            processCount: benchmark.processCount,
            execArgv: benchmark.execArgv,
            profileName: settings.shouldProfile ? fileName : undefined,
          };
          pools.set(variant, stack.use(await startWorkerPool(topology, variant, options)));
        }
        const workers = pools.get(variant)!;
        const metrics = await benchmark.measure({
          workers,
          topology,
          durationSeconds,
          input: variant.input,
        });
        // Round 0 is the warm-up.
        if (round > 0) measurements.getOrInsert(variant, []).push(metrics);
      }
    }
    return measurements;
  };
  const rankReferences = (row: Comparison<Name, Input>, measurements: Measurements) => {
    const sign = row.better === 'higher' ? -1 : 1;
    const getScore = (variant: Variant<Input>) =>
      sign * getMedian(measurements.get(variant)!.map((metrics) => metrics[row.metric]));
    return row.references
      .filter((variant) => measurements.has(variant))
      .sort((a, b) => getScore(a) - getScore(b));
  };

  const roundSeconds = settings.durationSeconds * (benchmark.durationMultiplier ?? 1);
  const isEnabled = (variant: Variant<Input>) =>
    !settings.shouldSkipPeers || variant.library === 'nestjs-redis-lock';
  const screenedRows = benchmark.rows.filter(
    ({ references }) => references.length > MEASURED_VARIANT_COUNT,
  );
  const screening = await runRounds(
    new Set(screenedRows.flatMap(({ references }) => references).filter(isEnabled)),
    roundSeconds / 2,
    1,
  );
  const measuredVariants = benchmark.rows.flatMap((row) => [
    row.subject,
    ...(screenedRows.includes(row)
      ? rankReferences(row, screening).slice(0, MEASURED_VARIANT_COUNT)
      : row.references),
  ]);
  if (benchmark.baseline) measuredVariants.push(benchmark.baseline);
  const measurements = await runRounds(
    new Set(measuredVariants.filter(isEnabled)),
    roundSeconds,
    settings.roundCount,
  );

  return benchmark.rows.map((row) => {
    const getSamples = (variant?: Variant<Input>) =>
      variant && measurements.get(variant)?.map((metrics) => metrics[row.metric]);
    const baselineSamples = benchmark.shouldSubtractBaseline
      ? getSamples(benchmark.baseline)
      : undefined;
    const getResult = (variant?: Variant<Input>): Result | undefined => {
      const samples = getSamples(variant)?.map(
        (value, round) => value - (baselineSamples?.[round] ?? 0),
      );
      return samples && { label: variant!.label, samples };
    };
    const { roundTripMs } = topology;
    return {
      label: roundTripMs ? `${row.label}, ${roundTripMs.toFixed(1)} ms round trip` : row.label,
      unit: row.unit,
      better: row.better,
      targetRatio: row.targetRatio,
      subject: getResult(row.subject)!,
      reference: getResult(rankReferences(row, measurements)[0]),
      baseline: baselineSamples ? undefined : getResult(benchmark.baseline),
    };
  });
}
