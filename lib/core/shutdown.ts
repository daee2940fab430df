import { setTimeout } from 'node:timers/promises';
import { MAX_TIMEOUT_MS, waitWithTimeout } from '../common/async-utils.ts';
import { formatKey } from '../common/errors.ts';
import { HeldLease } from './held-lease.ts';
import type { LockRuntime } from './lock-runtime.ts';

const MAX_LOGGED_KEYS = 10;
const POLL_INTERVAL_MS = 10;

/** Waits until the leases that are held now, and match `predicate`, have ended. */
export async function waitForLeases(
  runtime: LockRuntime,
  timeoutMs: number,
  predicate: (lease: HeldLease) => boolean,
): Promise<void> {
  const leases = listActiveLeases(runtime).filter(predicate);
  logWait(runtime, timeoutMs, leases);
  const timeout = AbortSignal.timeout(Math.min(timeoutMs, MAX_TIMEOUT_MS));
  while (!timeout.aborted && leases.some(({ held }) => held)) await setTimeout(POLL_INTERVAL_MS);
}

/** Waits until the app has no lease, acquisition or release left. */
export async function waitUntilIdle(runtime: LockRuntime, timeoutMs: number): Promise<void> {
  if (runtime.isIdle) return;
  logWait(runtime, timeoutMs, listActiveLeases(runtime));
  await waitWithTimeout(timeoutMs, new Promise<void>((resolve) => (runtime.onIdle = resolve)));
}

/**
 * Marks every lease as lost. Its keys are left to expire, because its holder may still be running.
 */
export function abortLeases(runtime: LockRuntime): void {
  for (const lease of listActiveLeases(runtime)) {
    lease.markLost('the app closed while it was held, and left it to expire');
  }
}

function listActiveLeases(runtime: LockRuntime): HeldLease[] {
  return [...runtime.scheduler].filter((task) => task instanceof HeldLease);
}

function logWait(runtime: LockRuntime, timeoutMs: number, leases: HeldLease[]): void {
  if (leases.length === 0) return;
  const formattedKeys = leases.slice(0, MAX_LOGGED_KEYS).map((lease) => formatKey(lease.key));
  if (leases.length > MAX_LOGGED_KEYS)
    formattedKeys.push(`${leases.length - MAX_LOGGED_KEYS} more`);
  runtime.logger.log(
    `Waiting up to ${timeoutMs} ms for locks to be released: ${formattedKeys.join(', ')}.`,
  );
}
