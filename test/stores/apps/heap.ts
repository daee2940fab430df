import { setTimeout as sleep } from 'node:timers/promises';

/** Requires `--expose-gc`. Collects three times, because one pass does not free all garbage. */
export async function measureHeapBytes(): Promise<number> {
  for (let i = 0; i < 3; i++) await sleep(10).then(() => gc!());
  return process.memoryUsage().heapUsed;
}
