import assert from 'node:assert/strict';
import { defineBenchmark, type Variant } from '../harness/benchmark.ts';
import type { ReportRow, Scenario } from '../harness/scenario.ts';
import { startWorkerPool } from '../harness/worker-pool.ts';
import type { Workload } from '../worker/throughput.ts';
import { WITH_LOCK } from './variants.ts';

const formatCount = (value: number) => value.toLocaleString('en-US');

const [SHORT_QUEUE, ...LONG_QUEUES] = [100, 1000, 10_000].map((waiterCount): Variant<number> => ({
  ...WITH_LOCK,
  label: `${formatCount(waiterCount)} waiters`,
  input: waiterCount,
}));

const queueScenario = defineBenchmark<'handoffMicros' | 'cancellationMicros', number>({
  name: 'queue',
  measure: ({ workers: [worker], durationSeconds, input }) =>
    worker.run('measureHandoff', { waiterCount: input!, durationSeconds }),
  rows: (['handoffMicros', 'cancellationMicros'] as const).flatMap((metric) =>
    LONG_QUEUES.map((subject) => ({
      label: `${metric === 'handoffMicros' ? 'Handoff' : 'Cancellation'} with ${subject.label}`,
      metric,
      unit: ' µs',
      better: 'lower',
      subject,
      references: [SHORT_QUEUE!],
      // Allows a cost up to 25% above that of SHORT_QUEUE.
      targetRatio: 0.8,
    })),
  ),
});

/** Compares 10 × `baseSize` with `baseSize`. Linear growth gives a ratio of 0.1. */
function defineGrowthBenchmark(
  name: string,
  description: string,
  baseSize: number,
  createWorkload: (size: number) => Workload,
) {
  const createVariant = (size: number): Variant<Workload> => ({
    ...WITH_LOCK,
    label: `${formatCount(size)} ${description}`,
    input: createWorkload(size),
  });
  const subject = createVariant(baseSize * 10);
  const row = {
    subject,
    references: [createVariant(baseSize)],
    better: 'lower' as const,
    targetRatio: 0.1,
  };
  return defineBenchmark<'durationMs' | 'heapKilobytes', Workload>({
    name: `growth-${name}`,
    durationMultiplier: 0.5,
    measure: ({ workers: [worker], durationSeconds, input }) =>
      worker.run('measureBurst', { ...input!, durationSeconds }),
    rows: [
      { ...row, label: `${subject.label}: time`, metric: 'durationMs', unit: ' ms' },
      { ...row, label: `${subject.label}: heap`, metric: 'heapKilobytes', unit: ' KB' },
    ],
  });
}

/** Runs a single round, because verifying renewal takes longer than one TTL. */
const heldLocksScenario: Scenario = {
  name: 'holding',
  topology: 'single',
  async run(topology, { shouldProfile }) {
    const { client } = topology.servers[0]!;
    await using workers = await startWorkerPool(topology, WITH_LOCK, {
      profileName: shouldProfile ? 'holding' : undefined,
    });
    await client.config('SET', 'slowlog-log-slower-than', 100, 'slowlog-max-len', 1e6);
    await client.slowlog('RESET');
    const measurements = await workers[0].run('measureHeldLocks', {
      lockCount: 100_000,
      ttlMs: 10_000,
    });
    const slowLog = (await client.slowlog('GET', -1)) as [
      id: number,
      loggedAt: number,
      micros: number,
    ][];
    await client.config('SET', 'slowlog-log-slower-than', 10_000, 'slowlog-max-len', 128);
    assert.ok(slowLog.length > 0, 'SLOWLOG GET returned no entries');
    const longestMs = slowLog.reduce((max, [, , micros]) => Math.max(max, micros), 0) / 1000;

    const createRow = (
      description: string,
      value: number,
      unit: string,
      limit: number,
    ): ReportRow => ({
      label: `100,000 locks held: ${description}`,
      unit,
      better: 'lower',
      subject: { label: WITH_LOCK.label, samples: [value] },
      reference: { label: 'limit', samples: [limit] },
      targetRatio: 1,
    });
    return [
      createRow('heap per lock', measurements.bytesPerLock / 1024, ' KB', 1),
      createRow('longest event-loop stall', measurements.stallMs, ' ms', 20),
      createRow('longest script call', longestMs, ' ms', 20),
    ];
  },
};

export const SCALE = [
  queueScenario,
  heldLocksScenario,
  defineGrowthBenchmark('callers', 'concurrent callers', 2000, (callerCount) => ({ callerCount })),
  defineGrowthBenchmark('keys', 'keys per lock', 100, (keysPerLock) => ({
    callerCount: 50,
    keysPerLock,
  })),
  defineGrowthBenchmark('readers', 'readers of one key', 1000, (callerCount) => ({
    callerCount,
    isShared: true,
    specs: [{ mode: 'read' }],
  })),
  defineGrowthBenchmark('key-length', 'characters per key', 400, (length) => ({
    callerCount: 1000,
    prefix: 'x'.repeat(length),
  })),
];
