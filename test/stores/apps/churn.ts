import { measureHeapBytes } from './heap.ts';
import { app, locks } from './locks.ts';

let nextKeyIndex = 0;

/**
 * Locks `count` new keys and returns the heap size. Every 100th key gets a waiter of each
 * lock type.
 */
async function lockUniqueKeys(count: number): Promise<number> {
  const endIndex = nextKeyIndex + count;
  const { signal } = new AbortController();
  const runWorker = async (): Promise<void> => {
    while (nextKeyIndex < endIndex) {
      const key = `key:${nextKeyIndex++}`;
      const call = locks.withLock(key, () => {});
      if (nextKeyIndex % 100 > 0) await call;
      else {
        const optionVariants = [{ signal }, { mode: 'read' as const }, { permits: 2 }];
        const waits = optionVariants.map((options) =>
          locks.withLock([key, `${key}:b`], () => {}, { wait: '1m', ...options }),
        );
        await Promise.all([call, ...waits]);
      }
    }
  };
  await Promise.all(Array.from({ length: 256 }, runWorker));
  return measureHeapBytes();
}

const initialHeapBytes = await lockUniqueKeys(50_000);
process.send!({ growthBytes: (await lockUniqueKeys(1_000_000)) - initialHeapBytes });
await app.close();
process.disconnect!();
