/** Runs `count` tasks concurrently, and resolves with their results. */
export function runConcurrently<T>(
  count: number,
  task: (index: number) => Promise<T>,
): Promise<T[]> {
  return Promise.all(Array.from({ length: count }, (_, index) => task(index)));
}

/**
 * Runs `callerCount` concurrent loops over `iterate` for `durationSeconds`, with at least one
 * iteration per loop. Resolves with the total iteration count and the iterations per second.
 */
export async function measureThroughput(
  callerCount: number,
  durationSeconds: number,
  iterate: (callerIndex: number) => Promise<unknown>,
): Promise<{ iterationCount: number; perSecond: number }> {
  let iterationCount = 0;
  let isRunning = true;
  const startedAt = performance.now();
  setTimeout(() => (isRunning = false), durationSeconds * 1000);
  await runConcurrently(callerCount, async (callerIndex) => {
    do {
      await iterate(callerIndex);
      iterationCount++;
    } while (isRunning);
  });
  return { iterationCount, perSecond: (iterationCount * 1000) / (performance.now() - startedAt) };
}
