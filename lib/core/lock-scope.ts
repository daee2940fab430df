import { replaceNestedLossError, throwIfLeaseLost } from './active-lease.ts';
import type { HeldLease } from './held-lease.ts';
import { KeyedMutex } from './keyed-mutex.ts';

/** A reference-counted lease, released when the last scope or call that uses it has ended. */
export class RetainedLease {
  private useCount = 0;

  constructor(readonly lease: HeldLease) {}

  retain(): this {
    this.useCount++;
    return this;
  }

  /** Resolves to whether the lease was released or, while it has other users, is still held. */
  async release(): Promise<boolean> {
    return --this.useCount > 0 ? this.lease.held : this.lease.release();
  }
}

/**
 * Two-phase locking: the leases that are acquired inside a scope are retained until its callback
 * has settled. Every open scope around a call retains its lease, so a nested scope that is awaited
 * ends with the outer one, and one that outlives the outer one keeps its own locks.
 */
export class LockScope {
  isOpen = true;
  /** Shared by nested scopes. */
  readonly mutex: KeyedMutex;
  private readonly leases = new Set<RetainedLease>();
  private readonly leasesByKey = new Map<string, RetainedLease>();

  constructor(parent?: LockScope) {
    this.mutex = parent?.mutex ?? new KeyedMutex();
  }

  findLease(key: string): RetainedLease | undefined {
    return this.leasesByKey.get(key);
  }

  retainLease(retained: RetainedLease): void {
    if (!this.isOpen || this.leases.has(retained)) return;
    this.leases.add(retained.retain());
    for (const key of retained.lease.request.keys) this.leasesByKey.set(key, retained);
  }

  /**
   * Closes the scope once `callback` has settled. Rejects with `LockLostError` if a lease was lost.
   */
  async run<T>(callback: () => T | PromiseLike<T>): Promise<T> {
    let result: T;
    try {
      result = await callback();
    } catch (error) {
      throw (await this.close()).reduce(
        (thrown, lease) => replaceNestedLossError(lease, thrown),
        error,
      );
    }
    return (await this.close()).reduce((value, lease) => throwIfLeaseLost(lease, value), result);
  }

  /** Drops this scope's reference to each retained lease, and resolves with those leases. */
  async close(): Promise<HeldLease[]> {
    const retainedLeases = [...this.leases];
    this.isOpen = false;
    this.leases.clear();
    this.leasesByKey.clear();
    await Promise.all(retainedLeases.map((retained) => retained.release()));
    return retainedLeases.map(({ lease }) => lease);
  }
}
