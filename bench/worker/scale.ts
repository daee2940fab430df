// Jobs that require `LockService`, and so run only on this library.
import assert from 'node:assert/strict';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Lease, LockOptions } from 'nestjs-redis-lock';
import { waitUntil } from '../../harness/wait-until.ts';
import { measureThroughput, runConcurrently } from '../concurrency.ts';
import type { LockAdapter } from '../adapters/lock-adapter.ts';
import type { LockServiceAdapter } from '../adapters/nestjs-redis-lock.ts';
import { createKeyGenerator } from './keys.ts';
import type { Workload } from './throughput.ts';

const CHUNK_SIZE = 1000;

const getLockService = (adapter: LockAdapter) => (adapter as LockServiceAdapter).locks;

/** Some objects are freed only in a later event-loop iteration, or by a second collection. */
async function measureHeapBytes(): Promise<number> {
  for (let i = 0; i < 3; i++) await sleep(1).then(() => gc!());
  return process.memoryUsage().heapUsed;
}

async function releaseAll(leases: Lease[]): Promise<void> {
  const released = await Promise.all(leases.map((lease) => lease.release()));
  assert.equal(
    released.filter((wasReleased) => !wasReleased).length,
    0,
    'Leases were lost before release()',
  );
}

/**
 * All callers acquire in one tick, then all release. Measures the duration of that cycle, and the
 * heap growth while the locks are held.
 */
export async function measureBurst(
  adapter: LockAdapter,
  workload: Workload & { durationSeconds: number },
) {
  const { callerCount, durationSeconds, specs: [{ mode } = {}] = [] } = workload;
  const generateKey = createKeyGenerator(workload);
  const acquireAll = () =>
    runConcurrently(callerCount, () => getLockService(adapter).acquire(generateKey(), { mode }));

  const { perSecond } = await measureThroughput(1, durationSeconds, async () =>
    releaseAll(await acquireAll()),
  );
  const initialHeapBytes = await measureHeapBytes();
  const leases = await acquireAll();
  const heapKilobytes = ((await measureHeapBytes()) - initialHeapBytes) / 1024;
  await releaseAll(leases);
  return { durationMs: 1000 / perSecond, heapKilobytes };
}

/** Measures microseconds per handoff and per cancellation, in a queue of `waiterCount` waiters. */
export async function measureHandoff(
  adapter: LockAdapter,
  input: { waiterCount: number; durationSeconds: number },
) {
  const { waiterCount, durationSeconds } = input;
  const locks = getLockService(adapter);
  const key = 'queue';
  const waitForWaiterCount = (expectedCount: number) =>
    waitUntil(async () => (await locks.inspect(key))?.waiting === expectedCount, { intervalMs: 1 });
  const fillQueue = async (getOptions: (i: number) => LockOptions) => {
    const holder = await locks.acquire(key);
    const calls = Array.from({ length: waiterCount }, (_, i) =>
      locks.withLock(key, () => 'ran', { wait: '1m', ...getOptions(i) }).catch((error) => error),
    );
    const outcomes: Promise<unknown[]> = Promise.all(calls);
    await waitForWaiterCount(waiterCount);
    return { holder, outcomes };
  };

  const timeHandoffs = async () => {
    const { holder, outcomes } = await fillQueue(() => ({}));
    const startedAt = performance.now();
    await holder.release();
    assert.deepEqual(new Set(await outcomes), new Set(['ran']));
    return performance.now() - startedAt;
  };
  const timeCancellations = async () => {
    const controllers = Array.from({ length: waiterCount }, () => new AbortController());
    const { holder, outcomes } = await fillQueue((i) => ({ signal: controllers[i]!.signal }));
    const startedAt = performance.now();
    // LIFO order is the worst case for a queue that is searched from its head.
    for (const controller of controllers.reverse()) controller.abort('cancelled');
    assert.deepEqual(new Set(await outcomes), new Set(['cancelled']));
    await waitForWaiterCount(0);
    const durationMs = performance.now() - startedAt;
    await holder.release();
    return durationMs;
  };

  let [handoffMs, cancelMs] = [0, 0];
  const { iterationCount } = await measureThroughput(1, durationSeconds, async () => {
    handoffMs += await timeHandoffs();
    cancelMs += await timeCancellations();
  });
  const toMicrosPerWaiter = 1000 / (iterationCount * waiterCount);
  return {
    handoffMicros: handoffMs * toMicrosPerWaiter,
    cancellationMicros: cancelMs * toMicrosPerWaiter,
  };
}

/** Holds `lockCount` locks for longer than `ttlMs`, so that each expires unless it is renewed. */
export async function measureHeldLocks(
  adapter: LockAdapter,
  input: { lockCount: number; ttlMs: number },
) {
  const { lockCount, ttlMs } = input;
  const generateKey = createKeyGenerator({});
  const options: LockOptions = { ttl: `${ttlMs}ms` };
  const initialHeapBytes = await measureHeapBytes();
  const chunks: Lease[][] = [];
  while (chunks.length * CHUNK_SIZE < lockCount) {
    chunks.push(
      await runConcurrently(CHUNK_SIZE, () =>
        getLockService(adapter).acquire(generateKey(), options),
      ),
    );
  }

  const delay = monitorEventLoopDelay({ resolution: 1 });
  delay.enable();
  await sleep(ttlMs * 1.1);
  delay.disable();
  const bytesPerLock = ((await measureHeapBytes()) - initialHeapBytes) / lockCount;
  for (const leases of chunks) {
    assert.equal(
      leases.filter(({ held }) => !held).length,
      0,
      `Leases were not renewed (ttlMs: ${ttlMs})`,
    );
    await releaseAll(leases);
  }
  return { bytesPerLock, stallMs: delay.max / 1e6 };
}
