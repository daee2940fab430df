import { type LockKey, formatKey } from '../common/errors.ts';
import type { Grant } from '../common/lock-store.ts';
import type { LockRuntime } from './lock-runtime.ts';

/** Releases a claim whose status is unknown, or whose grant will not be used. Never rejects. */
export async function rollBackGrant(
  runtime: LockRuntime,
  key: LockKey,
  grant: Grant,
): Promise<void> {
  runtime.beginTask();
  try {
    await grant.release(0);
  } catch (error) {
    runtime.failureLog.warn(
      `An acquisition of the lock ${formatKey(key)} could not be rolled back`,
      error,
    );
  }
  runtime.endTask();
}
