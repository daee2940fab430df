import { LockUnavailableError } from '../common/errors.ts';
import type { Grant, LockStore } from '../common/lock-store.ts';
import { createOwnerValue } from '../common/owner-value.ts';
import { rollBackGrant } from './grant-rollback.ts';
import { HeldLease } from './held-lease.ts';
import { getMaxHolders } from './lock-options.ts';
import { DefaultClaimRequest, LockConflict, type LockRequest } from './lock-request.ts';
import type { LockRuntime } from './lock-runtime.ts';
import { MultiKeyAcquirer } from './multi-key-acquisition.ts';
import { WaiterRegistry } from './waiter-registry.ts';

/**
 * Turns a `LockRequest` into a `HeldLease` or a `LockConflict`, for every API. It creates a claim
 * on the store, attempts it or waits for it, verifies the grant and emits the event. After an
 * error, it rolls the claim back.
 */
export class Acquirer {
  private readonly waiters: WaiterRegistry;
  private readonly multiKeyAcquirer: MultiKeyAcquirer;

  constructor(
    private readonly store: LockStore,
    private readonly runtime: LockRuntime,
  ) {
    this.waiters = new WaiterRegistry(runtime.scheduler);
    this.multiKeyAcquirer = new MultiKeyAcquirer(store, runtime, this.waiters);
  }

  async acquire(request: LockRequest): Promise<HeldLease | LockConflict> {
    const { runtime, store } = this;
    const { key, keys, settings } = request;
    settings.signal?.throwIfAborted();
    const startedAt = runtime.events.observer && performance.now();
    const deadline = settings.waitMs > 0 ? performance.now() + settings.waitMs : undefined;
    const ownerValue = createOwnerValue(store.id, getMaxHolders(settings));
    // A store queues for single keys only, so a list starts with one atomic attempt.
    const shouldEnqueue = deadline !== undefined && keys.length === 1;
    const shouldQueuePerKey = deadline !== undefined && keys.length > 1;
    const claim = store.createClaim(
      new DefaultClaimRequest(request, keys, ownerValue, shouldEnqueue),
    );

    runtime.beginTask();
    let grant: Grant = claim;
    try {
      runtime.throwIfClosed();
      const status = await (shouldEnqueue
        ? this.waiters.waitForGrant(claim, deadline, settings.signal)
        : claim.tryAcquire());
      if (status === 'granted') return this.createLease(request, grant, startedAt);
      if (status === 'held' && !shouldQueuePerKey) {
        return this.reportConflict(new LockConflict(key, claim.retryAfterMs), startedAt);
      }

      const result = await this.multiKeyAcquirer.acquireKeysInOrder(request, deadline);
      if (result instanceof LockConflict) return this.reportConflict(result, startedAt);
      grant = result;
      return this.createLease(request, grant, startedAt);
    } catch (cause) {
      void rollBackGrant(runtime, key, grant);
      if (settings.signal?.aborted) throw settings.signal.reason;
      const error = new LockUnavailableError(key, cause);
      runtime.events.observer?.next({
        type: 'unavailable',
        key,
        waitMs: getElapsedMs(startedAt),
        error,
      });
      throw error;
    } finally {
      runtime.endTask();
    }
  }

  cancelUnboundedWaits(): void {
    this.waiters.cancelUnboundedWaits();
  }

  cancelAllWaits(): void {
    this.waiters.cancelAllWaits();
  }

  /** Throws if `grant` has already expired. */
  private createLease(
    request: LockRequest,
    grant: Grant,
    startedAt: number | undefined,
  ): HeldLease {
    const { runtime } = this;
    const { key, ttlMs } = request;
    const now = performance.now();
    if (now >= grant.validUntil) {
      throw new Error(
        `the lease expired before the acquire reply arrived (ttl: ${ttlMs} ms). Increase ttl.`,
      );
    }
    const lease = new HeldLease(runtime, request, grant, now);
    runtime.events.observer?.next({ type: 'acquired', key, waitMs: getElapsedMs(startedAt) });
    return lease;
  }

  private reportConflict(conflict: LockConflict, startedAt: number | undefined): LockConflict {
    const { key, retryAfterMs } = conflict;
    this.runtime.events.observer?.next({
      type: 'held',
      key,
      waitMs: getElapsedMs(startedAt),
      retryAfterMs,
    });
    return conflict;
  }
}

/**
 * `startedAt` is undefined if `events$` had no subscriber when the call began, which saves a clock
 * read.
 */
function getElapsedMs(startedAt: number | undefined): number {
  return startedAt === undefined ? 0 : performance.now() - startedAt;
}
