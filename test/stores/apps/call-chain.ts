// Each locked callback starts the next call. Reports how much the heap grows per call.
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { measureHeapBytes } from './heap.ts';
import { locks } from './locks.ts';

const chainType = process.argv[3];
const [WARM_UP_COUNT, MEASURED_COUNT] = [5000, 10_000];
let initialHeapBytes = 0;

/** Resolves when the callback of call `index` has started. */
function startCall(index: number): Promise<void> {
  const { promise, resolve } = Promise.withResolvers<void>();
  const runCallback = async (): Promise<void> => {
    resolve();
    if (index === WARM_UP_COUNT) initialHeapBytes = await measureHeapBytes();
    if (index === WARM_UP_COUNT + MEASURED_COUNT) {
      const bytesPerCall = ((await measureHeapBytes()) - initialHeapBytes) / MEASURED_COUNT;
      process.send!({ bytesPerCall });
    } else if (chainType === 'timer') {
      void yieldToEventLoop().then(() => startCall(index + 1));
    } else {
      await startCall(index + 1);
    }
  };
  const isReentrant = chainType === 'reentrant';
  void locks.withLock(
    isReentrant ? 'k' : `k${index}`,
    runCallback,
    isReentrant ? { reentrant: true } : {},
  );
  return promise;
}

await startCall(0);
