import type { Observable } from 'rxjs';
import { CompositeGrant } from '../common/composite-grant.ts';
import { LockError, type LockKey, LockUnavailableError, formatKey } from '../common/errors.ts';
import type { LockInfo, LockStore } from '../common/lock-store.ts';
import type { LockLogger } from '../common/logger.ts';
import { Acquirer } from './acquirer.ts';
import { CallbackRunner, type ConflictHandler, type LockCallback } from './callback-runner.ts';
import type { HeldLease } from './held-lease.ts';
import { warnReleaseFailed } from './lease-warnings.ts';
import type { Lease } from './lease.ts';
import type { LockEvent } from './lock-events.ts';
import { parseKey, parseKeys } from './lock-key.ts';
import { DEFAULT_SETTINGS, type LockSettings } from './lock-options.ts';
import {
  type CallForm,
  DefaultClaimRequest,
  type LockConflict,
  LockRequest,
} from './lock-request.ts';
import { LockRuntime } from './lock-runtime.ts';
import { ScopedAcquirer } from './scoped-acquirer.ts';
import { abortLeases, waitForLeases, waitUntilIdle } from './shutdown.ts';
import { TickCoordinator } from './tick-coordinator.ts';

/**
 * The facade of the core, one per app, which `LockService`, `Lock` and the decorators call. It
 * builds a `LockRequest` from each call and delegates it, queries the store, and runs shutdown.
 */
export class Locker {
  readonly logger: LockLogger;
  /** The `onHeld` of decorators that set none. */
  readonly defaultOnHeld: 'skip' | 'throw';
  readonly ticks: TickCoordinator;
  private readonly defaultTtlMs: number;
  private readonly runtime: LockRuntime;
  private readonly acquirer: Acquirer;
  private readonly scopedAcquirer: ScopedAcquirer;
  private readonly callbackRunner: CallbackRunner;
  private closePromise: Promise<void> | undefined;

  constructor(
    private readonly store: LockStore,
    options: { ttlMs: number; logger: LockLogger; defaultOnHeld: 'skip' | 'throw' },
  ) {
    this.logger = options.logger;
    this.defaultTtlMs = options.ttlMs;
    this.runtime = new LockRuntime(options.logger);
    this.acquirer = new Acquirer(store, this.runtime);
    this.scopedAcquirer = new ScopedAcquirer(this.acquirer);
    this.callbackRunner = new CallbackRunner(this.scopedAcquirer);
    this.defaultOnHeld = options.defaultOnHeld;
    this.ticks = new TickCoordinator(this, store, this.runtime);
  }

  get events$(): Observable<LockEvent> {
    return this.runtime.events.stream;
  }

  get currentLease(): Lease | undefined {
    return this.callbackRunner.currentLease;
  }

  /**
   * Runs `callback` under the lock. On a conflict, it returns the result of `onHeld`, or rejects
   * if there is none. Like `acquire`, it throws synchronously on invalid usage.
   */
  runWithLock<T>(
    key: LockKey,
    callback: LockCallback<T>,
    settings: LockSettings,
    onHeld?: ConflictHandler<T>,
  ): Promise<T> {
    return this.callbackRunner.run(this.createRequest(key, settings, 'callback'), callback, onHeld);
  }

  /** Defers the release of every lock that `callback` acquires until it has settled. */
  runInScope<T>(callback: () => T | PromiseLike<T>): Promise<T> {
    return this.scopedAcquirer.runInScope(callback);
  }

  /** Pass `keys` if `key` has already been parsed, and `ttlMs` to override `settings.ttlMs`. */
  acquire(
    key: LockKey,
    settings: LockSettings,
    keys?: string[],
    ttlMs?: number,
  ): Promise<Lease | LockConflict> {
    return this.scopedAcquirer.acquire(this.createRequest(key, settings, 'handle', keys, ttlMs));
  }

  /** Releases the keys that the owner `value` holds. Resolves to whether it held all of them. */
  releaseByOwnerValue(key: LockKey, value: string): Promise<boolean> {
    this.runtime.throwIfClosed();
    const request = this.createRequest(key, DEFAULT_SETTINGS, 'handle');
    const claims = request.keys.map((singleKey) =>
      this.store.createClaim(new DefaultClaimRequest(request, [singleKey], value, false)),
    );
    return new CompositeGrant(claims).release(0);
  }

  /** Releases a lock that another process acquired. Resolves and logs like `Lease.release()`. */
  async releaseExternalLock(key: LockKey, value: string): Promise<boolean> {
    try {
      if (await this.releaseByOwnerValue(key, value)) return true;
      this.logger.warn(
        `The lock ${formatKey(key)} had expired or been released before this unlock.`,
      );
    } catch (error) {
      warnReleaseFailed(this.runtime, key, error);
    }
    return false;
  }

  async inspect(key: string): Promise<LockInfo | null> {
    parseKey(key);
    return this.queryStore(key, () => this.store.inspect(key));
  }

  async forceRelease(key: string): Promise<boolean> {
    parseKey(key);
    const status = await this.queryStore(key, () => this.store.forceRelease(key));
    if (status === 'external') {
      throw new LockError(
        key,
        `The key ${formatKey(key)} was not written by this library, so it may be application data. It was not deleted.`,
      );
    }
    return status === 'released';
  }

  ping(): Promise<void> {
    return this.queryStore('', () => this.store.ping());
  }

  /** Rejects waits that have no deadline, which would block shutdown, and stops cron ticks. */
  cancelUnboundedWaits(): void {
    this.acquirer.cancelUnboundedWaits();
    this.ticks.stop();
  }

  /** Waits until the leases that are held now, and match `predicate`, have ended. */
  waitForLeases(timeoutMs: number, predicate: (lease: HeldLease) => boolean): Promise<void> {
    return waitForLeases(this.runtime, timeoutMs, predicate);
  }

  /** Rejects all waiters, and waits until no lock is held. */
  drainLeases(timeoutMs: number): Promise<void> {
    this.acquirer.cancelAllWaits();
    return waitUntilIdle(this.runtime, timeoutMs);
  }

  /** Drains, aborts the leases that remain, and closes the store. */
  close(timeoutMs: number): Promise<void> {
    return (this.closePromise ??= this.drainLeases(timeoutMs).then(() => {
      abortLeases(this.runtime);
      this.acquirer.cancelAllWaits();
      this.runtime.isClosed = true;
      this.store.close();
      this.runtime.events.observer?.complete();
    }));
  }

  private createRequest(
    key: LockKey,
    settings: LockSettings,
    form: CallForm,
    keys = parseKeys(key),
    requestedTtlMs = settings.ttlMs,
  ): LockRequest {
    const ttlMs = Math.min(requestedTtlMs ?? this.defaultTtlMs, settings.holdAtMostMs);
    return new LockRequest(key, keys, ttlMs, settings, form);
  }

  private async queryStore<T>(key: string, query: () => Promise<T>): Promise<T> {
    try {
      this.runtime.throwIfClosed();
      return await query();
    } catch (cause) {
      throw new LockUnavailableError(key, cause);
    }
  }
}
