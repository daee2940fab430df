import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { measureThroughput } from '../concurrency.ts';
import { POLL_INTERVAL_MS } from '../adapters/lock-adapter.ts';
import { defineBenchmark, type Trial } from '../harness/benchmark.ts';
import { getMedian, getQuantile } from '../statistics.ts';
import { THROUGHPUT_METRIC } from './cycles.ts';
import { PEERS, REDIS_SEMAPHORE, VERROU, WITH_LOCK } from './variants.ts';

const key = 'hot';
const VERSUS_PEERS = { subject: WITH_LOCK, references: PEERS };
const COST_VERSUS_PEERS = { ...VERSUS_PEERS, better: 'lower' } as const;

/** Blocks `waiterCount` callers in one process while `callback` runs, then releases the lock. */
async function runWithWaiters<T>(
  { workers }: Trial<never>,
  waiterCount: number,
  callback: () => Promise<T>,
) {
  const [waiter, holder] = [workers[0], workers[1]!];
  await holder.run('holdLocks', [key]);
  await waiter.run('startWaiters', { key, waiterCount });
  const result = await callback();
  const releasedAt = await holder.run('releaseLocks');
  const handoffMs = Math.min(...(await waiter.run('getWaiterEntryTimes'))) - releasedAt;
  assert.ok(handoffMs > 0, `A waiter ran before the release (handoffMs: ${handoffMs})`);
  return { result, handoffMs };
}

async function measureHandoffLatency(trial: Trial<never>) {
  const samplesMs: number[] = [];
  // Golden-ratio increments distribute the releases uniformly over the polling interval.
  const getPhase = () => (samplesMs.length * 0.618) % 1;
  await measureThroughput(1, trial.durationSeconds, async () => {
    const { handoffMs } = await runWithWaiters(trial, 1, () =>
      sleep(3 + getPhase() * POLL_INTERVAL_MS),
    );
    samplesMs.push(handoffMs);
  });
  return { latencyMs: getMedian(samplesMs) };
}

async function measureIdleCommands(trial: Trial<never>) {
  const getCommandCount = async () =>
    Number(await trial.topology.servers[0]!.getInfoField('total_commands_processed'));
  const { result } = await runWithWaiters(trial, 200, async () => {
    // Excludes the commands that enqueue the waiters.
    await sleep(100);
    const [initialCount, startedAt] = [await getCommandCount(), performance.now()];
    await sleep(trial.durationSeconds * 1000);
    // Subtracts the first of the two INFO commands.
    return (
      (((await getCommandCount()) - initialCount - 1) * 1000) / (performance.now() - startedAt)
    );
  });
  return { commandsPerSecond: result };
}

function createHotKeyMeasurement(callerCount: number) {
  return async ({ workers, durationSeconds }: Trial<never>) => {
    const runs = workers.map((worker) =>
      worker.run('contendForKey', { key, callerCount, durationSeconds }),
    );
    const acquisitions = (await Promise.all(runs)).flat().sort((a, b) => a.enteredAt - b.enteredAt);
    const overlaps = acquisitions.filter(
      (acquisition, i) => i > 0 && acquisition.enteredAt < acquisitions[i - 1]!.exitedAt,
    );
    assert.equal(overlaps.length, 0, `Mutual exclusion was violated on key "${key}"`);
    // Throughput excludes the period after endsAt, in which the queue drains and contention falls.
    const endsAt = acquisitions[0]!.requestedAt + durationSeconds * 1000;
    const waitsMs = acquisitions.map(({ requestedAt, enteredAt }) => enteredAt - requestedAt);
    return {
      perSecond: acquisitions.filter(({ exitedAt }) => exitedAt <= endsAt).length / durationSeconds,
      p99WaitMs: getQuantile(waitsMs, 0.99),
    };
  };
}

export const CONTENTION = [
  defineBenchmark({
    name: 'hand-off',
    processCount: 2,
    // At about 100 handoffs per second, JIT warm-up is slow.
    durationMultiplier: 4,
    measure: measureHandoffLatency,
    rows: [
      {
        ...COST_VERSUS_PEERS,
        label: 'Handoff latency',
        metric: 'latencyMs',
        unit: ' ms',
        targetRatio: 15,
      },
    ],
  }),
  defineBenchmark({
    name: 'hot-key',
    processCount: 4,
    // The round duration bounds the measurable wait time. Also, each process acquires only 200
    // times per second, so JIT warm-up takes about four seconds.
    durationMultiplier: 7,
    // Each variant is idle for about 12 s between its rounds. V8's memory reducer would then discard
    // the optimized code of the warm-up, which it does not do to a process under load.
    execArgv: ['--no-memory-reducer'],
    measure: createHotKeyMeasurement(16),
    rows: [
      {
        ...COST_VERSUS_PEERS,
        label: 'One key, 4 × 16 callers: p99 wait',
        metric: 'p99WaitMs',
        unit: ' ms',
        targetRatio: 6,
      },
      {
        ...VERSUS_PEERS,
        ...THROUGHPUT_METRIC,
        label: 'One key, 4 × 16 callers: throughput',
        targetRatio: 1,
      },
    ],
  }),
  defineBenchmark({
    name: 'hot-key-delayed',
    topology: 'delayed',
    processCount: 4,
    measure: createHotKeyMeasurement(1),
    rows: [
      { ...VERSUS_PEERS, ...THROUGHPUT_METRIC, label: 'One key, 4 × 1 callers', targetRatio: 1.4 },
    ],
  }),
  defineBenchmark({
    name: 'idle',
    processCount: 2,
    measure: measureIdleCommands,
    rows: [
      {
        ...COST_VERSUS_PEERS,
        label: 'Redis commands of 200 idle waiters',
        metric: 'commandsPerSecond',
        unit: '/s',
        // No polling peer sends fewer commands than these (one per poll). The others are omitted,
        // because 200 polling waiters take seconds to drain.
        references: [REDIS_SEMAPHORE[1], VERROU[1]],
        targetRatio: 100,
      },
    ],
  }),
];
