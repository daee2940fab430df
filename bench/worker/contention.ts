import { setTimeout as sleep } from 'node:timers/promises';
import { measureThroughput, runConcurrently } from '../concurrency.ts';
import type { LockAdapter } from '../adapters/lock-adapter.ts';

/** Milliseconds on a monotonic clock that all processes on the machine share. */
const getMonotonicTime = () => Number(process.hrtime.bigint()) / 1e6;

let heldLocks: { signalRelease: () => void; released: Promise<unknown> };
let waiterEntryTimes: Promise<number[]>;

/** Acquires `keys`, and holds them until `releaseLocks` is called. */
export async function holdLocks(adapter: LockAdapter, keys: string[]): Promise<void> {
  const runWithLock = adapter.createRunner({});
  const { promise: releaseSignal, resolve: signalRelease } = Promise.withResolvers<void>();
  const calls: Promise<unknown>[] = [];
  await runConcurrently(keys.length, (i) => {
    const { promise: entered, resolve: signalEntry } = Promise.withResolvers<void>();
    calls.push(
      runWithLock(keys[i]!, () => {
        signalEntry();
        return releaseSignal;
      }),
    );
    return entered;
  });
  heldLocks = { signalRelease, released: Promise.all(calls) };
}

/** Resolves with the timestamp at which the release started. */
export async function releaseLocks(): Promise<number> {
  const releasedAt = getMonotonicTime();
  heldLocks.signalRelease();
  await heldLocks.released;
  return releasedAt;
}

/** Starts `waiterCount` callers that wait for `key`. */
export async function startWaiters(
  adapter: LockAdapter,
  input: { key: string; waiterCount: number },
) {
  const runWithLock = adapter.createRunner({ shouldWait: true });
  waiterEntryTimes = runConcurrently(input.waiterCount, async () => {
    let enteredAt = NaN;
    await runWithLock(input.key, () => (enteredAt = getMonotonicTime()));
    return enteredAt;
  });
}

/** Resolves with the timestamp at which each caller from `startWaiters` acquired the lock. */
export function getWaiterEntryTimes(): Promise<number[]> {
  return waiterEntryTimes;
}

export interface Acquisition {
  requestedAt: number;
  enteredAt: number;
  exitedAt: number;
}

/** Runs `callerCount` loops that each acquire `key` and hold it for 1 ms. */
export async function contendForKey(
  adapter: LockAdapter,
  {
    key,
    callerCount,
    durationSeconds,
  }: { key: string; callerCount: number; durationSeconds: number },
): Promise<Acquisition[]> {
  const runWithLock = adapter.createRunner({ shouldWait: true });
  const acquisitions: Acquisition[] = [];
  await measureThroughput(callerCount, durationSeconds, () => {
    const requestedAt = getMonotonicTime();
    return runWithLock(key, async () => {
      const enteredAt = getMonotonicTime();
      await sleep(1);
      acquisitions.push({ requestedAt, enteredAt, exitedAt: getMonotonicTime() });
    });
  });
  return acquisitions;
}
