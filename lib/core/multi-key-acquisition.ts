import { CompositeGrant } from '../common/composite-grant.ts';
import type { Claim, Grant, LockStore } from '../common/lock-store.ts';
import { SILENT_LOGGER } from '../common/logger.ts';
import { createOwnerValue } from '../common/owner-value.ts';
import { rollBackGrant } from './grant-rollback.ts';
import { HeldLease } from './held-lease.ts';
import { DEFAULT_SETTINGS, getMaxHolders } from './lock-options.ts';
import { DefaultClaimRequest, LockConflict, type LockRequest } from './lock-request.ts';
import { LockRuntime } from './lock-runtime.ts';
import type { WaiterRegistry } from './waiter-registry.ts';

/**
 * Acquires a list of keys one at a time, for when the store cannot grant them atomically: they are
 * in different hash slots, or the caller has to queue. Every caller acquires in sorted order, which
 * prevents deadlock. A failure rolls back the keys that were already granted.
 */
export class MultiKeyAcquirer {
  /**
   * Renews the granted keys while the rest are awaited. The caller holds no lock yet, so these
   * partial leases must not reach the app's log, events or shutdown.
   */
  private readonly silentRuntime = new LockRuntime(SILENT_LOGGER);

  constructor(
    private readonly store: LockStore,
    private readonly runtime: LockRuntime,
    private readonly waiters: WaiterRegistry,
  ) {}

  /** Queues for each key until `deadline`, or makes one attempt per key if it is undefined. */
  async acquireKeysInOrder(
    request: LockRequest,
    deadline: number | undefined,
  ): Promise<Grant | LockConflict> {
    const { runtime, store } = this;
    // A new owner value, so that a late rollback of the atomic attempt cannot release these keys.
    const ownerValue = createOwnerValue(store.id, getMaxHolders(request.settings));
    const claims: Claim[] = [];
    const partialLeases: HeldLease[] = [];
    const partialRequest = request.withKeys(request.keys, DEFAULT_SETTINGS);
    try {
      for (const key of request.keys) {
        const claim = store.createClaim(
          new DefaultClaimRequest(request, [key], ownerValue, deadline !== undefined),
        );
        claims.push(claim);
        const status = await (deadline === undefined
          ? claim.tryAcquire()
          : this.waiters.waitForGrant(claim, deadline, request.settings.signal));
        if (status !== 'granted') {
          const grants = claims.slice(0, -1);
          await Promise.all(grants.map((grant) => rollBackGrant(runtime, request.key, grant)));
          return new LockConflict(request.key, claim.retryAfterMs);
        }
        partialLeases.push(
          new HeldLease(this.silentRuntime, partialRequest, claim, performance.now()),
        );
      }
      // Resets every key's TTL, and raises each key's counter to the greatest fencing token.
      const grant = new CompositeGrant(claims);
      if (await grant.renew(request.ttlMs, grant.fencingToken)) return grant;
      throw new Error('one of its keys was lost while the others were awaited.');
    } catch (error) {
      for (const claim of claims) void rollBackGrant(runtime, request.key, claim);
      throw error;
    } finally {
      for (const lease of partialLeases) lease.detach();
    }
  }
}
