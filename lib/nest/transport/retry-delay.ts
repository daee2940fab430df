const MAX_RETRY_DELAY_MS = 1000;

/**
 * Returns the delay before a job or message is retried, with jitter to spread out retries. It
 * ignores the lease's remaining TTL, because most holders release long before expiry.
 */
export function getRetryDelayMs(): number {
  return Math.round(MAX_RETRY_DELAY_MS * (1 - Math.random() / 2));
}
