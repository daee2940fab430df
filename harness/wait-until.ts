import { setTimeout as sleep } from 'node:timers/promises';

export interface WaitOptions {
  timeoutMs?: number;
  intervalMs?: number;
}

type Truthy<T> = Exclude<T, false | 0 | '' | null | undefined>;

/**
 * Polls until `condition` returns a truthy value, and resolves with it. Exceptions are retried. The
 * timeout error includes the source of `condition`, with its last exception as `cause`.
 */
export async function waitUntil<T>(
  condition: () => T | Promise<T>,
  { timeoutMs = 20_000, intervalMs = 10 }: WaitOptions = {},
): Promise<Truthy<T>> {
  const deadline = performance.now() + timeoutMs;
  const error = new Error(
    `Timed out after ${timeoutMs} ms waiting for condition: ${condition.toString()}`,
  );
  do {
    try {
      const value = await condition();
      if (value) return value as Truthy<T>;
    } catch (cause) {
      error.cause = cause;
    }
    await sleep(intervalMs);
  } while (performance.now() < deadline);
  throw error;
}
