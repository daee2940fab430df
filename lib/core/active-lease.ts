import { LockLostError } from '../common/errors.ts';
import { Lease } from './lease.ts';
import type { LockRequest } from './lock-request.ts';

/**
 * The internal interface of a `Lease`, which adds its request, its loss error and `abort()`.
 * Implemented by `HeldLease`, and by `ScopedLease` for a call inside a lock scope.
 */
export abstract class ActiveLease extends Lease {
  abstract readonly request: LockRequest;
  /** Set once the lease is lost. */
  abstract readonly lossError: LockLostError | undefined;
  /** True once `release()` has been called. */
  wasReleased = false;
  /**
   * True for a leader or an event stream, which has no expected end. It gets no long-hold warning,
   * and the first phase of shutdown does not wait for it.
   */
  isIndefinite = false;

  markIndefinite(): void {
    this.isIndefinite = true;
  }

  /** Aborts `signal`. The lock stays held until the holder releases it. */
  abstract abort(reason: LockLostError): void;
  /**
   * Returns a new error for a lost lease. Calls that share the lease each have their own `result`.
   */
  abstract createLossError(): LockLostError;

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.wasReleased) return;
    await this.release();
    if (this.lossError) throw this.lossError;
  }
}

/** Returns `result`, or throws a `LockLostError` that carries it if `lease` was lost. */
export function throwIfLeaseLost<T>(lease: ActiveLease, result: T): T {
  if (lease.held || !lease.lossError) return result;
  throw Object.assign(lease.createLossError(), { result });
}

/** Replaces the loss error of a nested call on `lease`, whose `result` is not the outer call's. */
export function replaceNestedLossError(lease: ActiveLease, error: unknown): unknown {
  const isNestedLoss =
    lease.lossError && error instanceof LockLostError && error.cause === lease.lossError;
  return isNestedLoss ? lease.createLossError() : error;
}
