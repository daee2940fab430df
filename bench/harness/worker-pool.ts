import assert from 'node:assert/strict';
import { waitUntil } from '../../harness/wait-until.ts';
import type { AdapterConfiguration } from '../adapters/lock-adapter.ts';
import { type Topology, waitForRestartGrace } from './topologies.ts';
import { Worker } from './worker.ts';

/** The worker processes of one variant. */
export type WorkerPool = [Worker, ...Worker[]] & AsyncDisposable;

export async function startWorkerPool(
  topology: Topology,
  configuration: AdapterConfiguration,
  {
    processCount = 1,
    execArgv = [],
    profileName,
  }: { processCount?: number; execArgv?: string[]; profileName?: string },
): Promise<WorkerPool> {
  if (configuration.library === 'nestjs-redis-lock') await waitForRestartGrace(topology);
  await using stack = new AsyncDisposableStack();
  const workers = Array.from({ length: processCount }, (_, i) =>
    stack.use(
      new Worker(
        topology.target,
        configuration,
        execArgv,
        profileName && `${profileName}-${i + 1}`,
      ),
    ),
  ) as [Worker, ...Worker[]];
  await Promise.all(workers.map(({ ready }) => ready));
  if (configuration.library !== 'no-lock') await verifyLocking(workers[0], topology);
  const disposables = stack.move();
  return Object.assign(workers, { [Symbol.asyncDispose]: () => disposables.disposeAsync() });
}

async function verifyLocking(worker: Worker, { servers }: Topology): Promise<void> {
  const key = crypto.randomUUID();
  const isKeyInRedis = async () => {
    const matchingKeys = await Promise.all(servers.map(({ client }) => client.keys(`*${key}`)));
    return matchingKeys.flat().length > 0;
  };
  await worker.run('holdLocks', [key]);
  assert.ok(await isKeyInRedis(), `Lock "${key}" is held but has no key in Redis`);
  await worker.run('releaseLocks');
  await waitUntil(async () => !(await isKeyInRedis()));
}
