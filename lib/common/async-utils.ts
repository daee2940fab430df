/** Node's timers overflow above this delay, which is about 24.8 days. */
export const MAX_TIMEOUT_MS = 2 ** 31 - 1;

/** Waits for `promise`, but no longer than `timeoutMs`, which may be `Infinity`. */
export async function waitWithTimeout(timeoutMs: number, promise: Promise<unknown>): Promise<void> {
  const timeout = Promise.withResolvers<void>();
  const timer = setTimeout(timeout.resolve, Math.min(timeoutMs, MAX_TIMEOUT_MS));
  await Promise.race([promise, timeout.promise]).finally(() => clearTimeout(timer));
}

/** Resolves once Node has read its sockets: after a blocked event loop, timers run before that. */
export function waitForPendingIo(): Promise<void> {
  return new Promise((resolve) => setImmediate(() => setImmediate(resolve)));
}
