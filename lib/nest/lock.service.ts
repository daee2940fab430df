import { inspect } from 'node:util';
import { Injectable } from '@nestjs/common';
import type { Observable } from 'rxjs';
import { LockHeldError, type LockKey } from '../common/errors.ts';
import type { LockInfo } from '../common/lock-store.ts';
import type { Lease } from '../core/lease.ts';
import type { LockEvent } from '../core/lock-events.ts';
import { type LockOptions, parseLockOptions } from '../core/lock-options.ts';
import { LockConflict } from '../core/lock-request.ts';
import { Lock } from '../core/lock.ts';
import { Locker } from '../core/locker.ts';

/** The programmatic lock API. An outage is always a `LockUnavailableError`, never a conflict. */
@Injectable()
export class LockService {
  // Not #private: tracing tools and Nest's instance decorators call providers through a Proxy.
  constructor(private readonly locker: Locker) {}

  /**
   * Returns a try-lock: `lock(seconds)` makes one attempt, and `unlock()` releases only the lock
   * that it owns. Pass the `value` of a lock that another process acquired to release it from this
   * process.
   */
  getLock(key: LockKey, value?: string): Lock {
    return new Lock(this.locker, key, value);
  }

  /**
   * Runs `work` under the lock, and resolves with its result once the lock is released. Rejects
   * with `LockHeldError` if another owner holds the lock, and with `LockLostError` if the lease was
   * lost.
   */
  withLock<T>(
    key: LockKey,
    work: (lease: Lease) => T | PromiseLike<T>,
    options?: LockOptions,
  ): Promise<T> {
    try {
      validateCallback('work', work, 'withLock(key, async () => { ... }, options)');
      return this.locker.runWithLock(key, work, parseLockOptions(options));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /**
   * Retains every lock that `callback` acquires until it has settled. Wrap a transaction in it, so
   * that no lock is released before the commit. Rejects with `LockLostError` if a lease was lost.
   */
  async withLockScope<T>(callback: () => T | PromiseLike<T>): Promise<T> {
    validateCallback('callback', callback, 'withLockScope(async () => { ... })');
    return await this.locker.runInScope(callback);
  }

  /** Acquires the lock, or rejects with `LockHeldError`. Call `release()`, or use `await using`. */
  async acquire(key: LockKey, options?: LockOptions): Promise<Lease> {
    const lease = await this.locker.acquire(key, parseLockOptions(options));
    if (lease instanceof LockConflict) throw new LockHeldError(key, lease.retryAfterMs);
    return lease;
  }

  /** Same as `acquire`, but resolves to null if another owner holds the lock. */
  async tryAcquire(key: LockKey, options?: LockOptions): Promise<Lease | null> {
    const lease = await this.locker.acquire(key, parseLockOptions(options));
    return lease instanceof LockConflict ? null : lease;
  }

  /** The lease of the innermost `withLock` or decorated call in the current async context. */
  get currentLease(): Lease | undefined {
    return this.locker.currentLease;
  }

  /** Returns the holders and the waiter count of `key`, or null if it is not locked. */
  async inspect(key: string): Promise<LockInfo | null> {
    return await this.locker.inspect(key);
  }

  /**
   * Releases `key` regardless of its owner, and resolves to whether it was held. The holder keeps
   * running, and detects the loss within a second. Rejects if the Redis key is not a lock.
   */
  async forceRelease(key: string): Promise<boolean> {
    return await this.locker.forceRelease(key);
  }

  /** The lock events of this app, for metrics and logs. */
  get events$(): Observable<LockEvent> {
    return this.locker.events$;
  }

  /** For health checks: rejects with `LockUnavailableError` unless locks can be acquired. */
  async ping(): Promise<void> {
    await this.locker.ping();
  }
}

function validateCallback(parameterName: string, value: unknown, example: string): void {
  if (typeof value === 'function') return;
  throw new TypeError(`${parameterName}: ${inspect(value)} is not a function. Write ${example}.`);
}
