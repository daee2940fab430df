import { setTimeout as sleep } from 'node:timers/promises';
import { TcpProxy } from '../harness/redis/proxy.ts';
import { checkHistory, checkTokenOrder, countOverlaps } from './checker/check.ts';
import { findLeakedKeys } from './checker/leaked-keys.ts';
import type { Violation } from './checker/violation.ts';
import { type FaultRecord, getMonotonicMs, readCalls } from './history.ts';
import { Random } from './random.ts';
import type { ScenarioResult, Scenario, Topology } from './scenario.ts';
import { SCHEDULES, type FaultStep } from './schedule.ts';
import { startClusterTopology } from './topologies/cluster.ts';
import { startIndependentTopology } from './topologies/independent.ts';
import { startSentinelTopology } from './topologies/sentinel.ts';
import type { ChaosTopology } from './topologies/chaos-topology.ts';
import { WorkerFailureError, WorkerHandle } from './worker-handle.ts';
import { LONG_TTL_MS } from './worker/workload.ts';

const TOPOLOGY_FACTORIES: Record<Topology, () => Promise<ChaosTopology>> = {
  single: () => startIndependentTopology(1),
  quorum: () => startIndependentTopology(3),
  sentinel: startSentinelTopology,
  cluster: startClusterTopology,
};

/**
 * The default `restartGrace`, plus time for its first use. The guarantee does not cover a second
 * data loss in this interval.
 */
const GRACE_MS = 3500;

/**
 * Runs `scenario`, writes its history and worker logs to `outputDirectory`, and checks the history.
 */
export async function runScenario(
  scenario: Scenario,
  outputDirectory: string,
): Promise<ScenarioResult> {
  const { seed, implementation, topology, schedule } = scenario;
  const startedAt = getMonotonicMs();
  await using stack = new AsyncDisposableStack();
  const chaosTopology = stack.use(await TOPOLOGY_FACTORIES[topology]());
  // An overlap requires that a disconnected holder's lease outlasts a failover and `restartGrace`.
  const ttlScale = schedule === 'beyond' ? 3 : 1;
  const workers: WorkerHandle[] = [];
  for (const name of ['a', 'b', 'c']) {
    const endpoints = (name === 'a' && chaosTopology.tlsEndpoints) || chaosTopology.endpoints;
    const proxies = await Promise.all(
      endpoints.map(async ({ port }) => stack.use(await TcpProxy.start(port))),
    );
    const connection = chaosTopology.createConnectionOptions(proxies);
    const worker = new WorkerHandle(
      { name, seed, outputDirectory, implementation, connection, ttlScale },
      proxies,
    );
    workers.push(stack.adopt(worker, () => worker.stop()));
  }

  const faultRecords: FaultRecord[] = [];
  const runtimeViolations: Violation[] = [];
  try {
    await Promise.all(workers.map((worker) => worker.start()));
    await runFaultSchedule(scenario, chaosTopology, workers, faultRecords);
    await Promise.all(workers.map((worker) => worker.sendCommand('drain')));
    // Checked before the workers exit, since that would stop the renewal of a leaked lease.
    if (schedule === 'guarantee')
      runtimeViolations.push(...(await findLeakedKeys(chaosTopology, LONG_TTL_MS + 5000)));
    await Promise.all(workers.map((worker) => worker.close()));
  } catch (error) {
    if (!(error instanceof WorkerFailureError)) throw error;
    runtimeViolations.push({ rule: 'no recovery', message: error.message, calls: [] });
  }
  await Promise.all(workers.map((worker) => worker.stop()));

  const calls = await readCalls(outputDirectory);
  const lifetimes = Object.fromEntries(
    workers.flatMap((worker) => Object.entries(worker.lifetimes)),
  );
  const violations =
    schedule === 'beyond'
      ? checkTokenOrder(calls)
      : checkHistory({ calls, lifetimes, faults: faultRecords, isQuorum: topology === 'quorum' });
  const callsByOutcome = Map.groupBy(calls, ({ outcome }) => outcome ?? 'killed');
  return {
    startedAt,
    durationSeconds: (getMonotonicMs() - startedAt) / 1000,
    faultRecords,
    acquisitionCount: calls.filter(({ grantedAt }) => grantedAt !== undefined).length,
    outcomeCounts: Object.fromEntries(
      [...callsByOutcome].map(([outcome, { length }]) => [outcome, length]),
    ),
    overlapCount: countOverlaps(calls),
    violations: [...runtimeViolations, ...violations],
  };
}

async function runFaultSchedule(
  scenario: Scenario,
  chaosTopology: ChaosTopology,
  workers: WorkerHandle[],
  faultRecords: FaultRecord[],
) {
  const random = new Random(scenario.seed).fork(`${scenario.schedule}/${scenario.topology}`);
  const steps = SCHEDULES[scenario.schedule](chaosTopology, random.fork('steps'));
  const waitForAllWorkersToAcquire = () =>
    Promise.all(workers.map((worker) => worker.sendCommand('progress')));
  const countAcquisitions = () => workers.reduce((sum, { grantCount }) => sum + grantCount, 0);

  await waitForAllWorkersToAcquire();
  while (
    faultRecords.length < scenario.minFaultCount ||
    countAcquisitions() < scenario.minAcquisitionCount
  ) {
    const step = steps.next().value;
    await sleep(random.nextInt(200, 1000));
    await injectFaults(step, workers, random.fork(faultRecords.length), faultRecords);
    await chaosTopology.waitForRecovery();
    if (step.some(({ category }) => category === 'data-loss')) await sleep(GRACE_MS);
    await waitForAllWorkersToAcquire();
    for (const record of faultRecords.slice(-step.length)) record.recoveredAt = getMonotonicMs();
  }
}

function injectFaults(
  faults: FaultStep,
  workers: WorkerHandle[],
  random: Random,
  faultRecords: FaultRecord[],
) {
  const targetWorkers = random.sampleItems(workers, faults.length);
  const injections = faults.map(async ({ name, inject, category }, i) => {
    const targetWorker = targetWorkers[i]!;
    const record = {
      fault: `${name} [${targetWorker.name}]`,
      category,
      targetWorker: targetWorker.name,
      from: getMonotonicMs(),
      to: getMonotonicMs(),
      recoveredAt: Number.MAX_VALUE,
    };
    faultRecords.push(record);
    await inject({ random: random.fork(i), targetWorker });
    record.to = getMonotonicMs();
  });
  return Promise.all(injections);
}
