import { type LockKey, formatKey, getErrorMessage } from '../common/errors.ts';
import type { ActiveLease } from './active-lease.ts';
import type { LockRuntime } from './lock-runtime.ts';

const LONG_HOLD_MIN_MS = 5 * 60_000;
const LONG_HOLD_TTL_FACTOR = 10;

/** Warns once per lease when `heldMs` suggests that its holder has hung. */
export function warnIfHeldTooLong(runtime: LockRuntime, lease: ActiveLease, heldMs: number): void {
  const thresholdMs = Math.max(LONG_HOLD_TTL_FACTOR * lease.request.ttlMs, LONG_HOLD_MIN_MS);
  if (lease.isIndefinite || heldMs <= thresholdMs || runtime.longHeldLeases.has(lease)) return;
  runtime.longHeldLeases.add(lease);
  runtime.logger.warn(
    `The lock ${formatKey(lease.key)} has been held for ${Math.round(heldMs / 1000)} s. If its holder can hang, set holdAtMost.`,
  );
}

export function warnReleaseFailed(runtime: LockRuntime, key: LockKey, error: unknown): void {
  runtime.logger.warn(
    `The lock ${formatKey(key)} could not be released, and will expire: ${getErrorMessage(error)}`,
  );
}
