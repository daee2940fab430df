import type { LockService } from '../../lib/index.ts';
import { waitUntil, type WaitOptions } from '../../harness/wait-until.ts';

export async function waitForWaiterCount(
  locks: LockService,
  key: string,
  count: number,
  options: WaitOptions = { intervalMs: 2 },
): Promise<void> {
  await waitUntil(async () => (await locks.inspect(key))?.waiting === count, options);
}

export function blockEventLoop(durationMs: number): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, durationMs);
}

/** Returns the milliseconds until `promise` resolves or rejects. */
export async function measureDuration(promise: Promise<unknown>): Promise<number> {
  const startedAt = performance.now();
  await promise.catch(() => {});
  return performance.now() - startedAt;
}

/** A waiter that has queued for this long gets a reservation, not its full TTL. */
export const STALE_TICKET_MS = 300;
