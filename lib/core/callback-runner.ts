import { AsyncLocalStorage } from 'node:async_hooks';
import { addAbortListener } from 'node:events';
import { LockHeldError, LockLostError, LockUnavailableError } from '../common/errors.ts';
import { type ActiveLease, replaceNestedLossError, throwIfLeaseLost } from './active-lease.ts';
import { LeaseReference } from './lease-reference.ts';
import { LockConflict, LockRequest } from './lock-request.ts';
import {
  acquireChildReferences,
  CallContext,
  createSelfConflictHandler,
  findCommonKey,
  validateReentry,
} from './reentrancy.ts';
import type { ScopedAcquirer } from './scoped-acquirer.ts';

export type LockCallback<T> = (lease: ActiveLease) => T | PromiseLike<T>;
export type ConflictHandler<T> = (retryAfterMs: number) => T | PromiseLike<T>;

const NO_REFERENCES: readonly LeaseReference[] = [];

/**
 * Runs a callback under a lock: it acquires the lease, calls the callback and releases the lease.
 * The async context records the leases of the enclosing calls, so that a reentrant call can share
 * them and acquire only its missing keys.
 */
export class CallbackRunner {
  private readonly contexts = new AsyncLocalStorage<CallContext>();

  constructor(private readonly acquirer: ScopedAcquirer) {}

  get currentLease(): ActiveLease | undefined {
    return this.contexts.getStore()?.findRunning()?.lease;
  }

  /** Throws synchronously if the call would wait for a lock that its async context holds. */
  run<T>(request: LockRequest, callback: LockCallback<T>, onHeld?: ConflictHandler<T>): Promise<T> {
    const { key, keys, ttlMs, settings } = request;
    const outerContext = settings.reentrant === false ? undefined : this.contexts.getStore();
    if (!outerContext)
      return this.acquireAndRun(request, outerContext, NO_REFERENCES, callback, onHeld);
    const references = outerContext.listOpenReferences();
    const leases = references
      .map(({ lease }) => lease)
      .filter((lease) => findCommonKey(lease, request));
    if (leases.length === 0)
      return this.acquireAndRun(request, outerContext, references, callback, onHeld);
    if (settings.reentrant)
      return this.runReentrantCall(request, outerContext, references, leases, callback, onHeld);
    const nestedRequest = new LockRequest(key, keys, ttlMs, settings, 'nested-callback');
    return this.acquireAndRun(
      nestedRequest,
      outerContext,
      references,
      callback,
      createSelfConflictHandler(request),
    );
  }

  private async acquireAndRun<T>(
    request: LockRequest,
    outerContext: CallContext | undefined,
    references: readonly LeaseReference[],
    callback: LockCallback<T>,
    onHeld?: ConflictHandler<T>,
  ): Promise<T> {
    const lease = await this.acquirer.acquire(request);
    if (lease instanceof LockConflict) {
      if (onHeld) return onHeld(lease.retryAfterMs);
      throw new LockHeldError(request.key, lease.retryAfterMs);
    }
    const reference = new LeaseReference(lease);
    const context = new CallContext(lease, outerContext, references, reference);
    // After an await, `enterWith` affects only this call. `contexts.run` would copy the context
    // twice.
    this.contexts.enterWith(context);
    let result: T;
    try {
      // A callback that was granted in the same batch may have blocked the event loop since.
      if (!lease.held) throw new LockUnavailableError(request.key, lease.lossError);
      result = await callback(lease);
    } catch (error) {
      throw replaceNestedLossError(lease, error);
    } finally {
      context.end();
      await reference.release();
    }
    return throwIfLeaseLost(lease, result);
  }

  /** Runs a call under `leases`, through which its callers hold some or all of its keys. */
  private async runReentrantCall<T>(
    request: LockRequest,
    outerContext: CallContext,
    openReferences: LeaseReference[],
    leases: ActiveLease[],
    callback: LockCallback<T>,
    onHeld?: ConflictHandler<T>,
  ): Promise<T> {
    for (const lease of leases) validateReentry(lease, request);
    const firstIndex = openReferences.findIndex(({ lease }) => lease === leases[0]);
    const { signal } = request.settings;
    const children = await acquireChildReferences(openReferences.slice(firstIndex), signal);
    const references = [...openReferences.slice(0, firstIndex), ...children];
    const context = new CallContext(leases.at(-1)!, outerContext, references);
    const heldKeys = new Set(leases.flatMap((lease) => lease.request.keys));
    const missingKeys = request.keys.filter((key) => !heldKeys.has(key));

    // The callback receives one lease, whose signal must abort when that of any other does.
    const linkedCallback: LockCallback<T> = async (callbackLease) => {
      using abortListeners = new DisposableStack();
      for (const lease of leases) {
        if (lease !== callbackLease)
          abortListeners.use(
            addAbortListener(lease.signal, () => callbackLease.abort(lease.signal.reason)),
          );
      }
      return await callback(callbackLease);
    };
    let result: T;
    try {
      signal?.throwIfAborted();
      for (const lease of leases) {
        if (!lease.held)
          throw lease.lossError ?? new LockLostError(lease.key, 'it was already released');
      }
      result = await (missingKeys.length > 0
        ? this.acquireAndRun(
            request.withKeys(missingKeys),
            outerContext,
            references,
            linkedCallback,
            onHeld,
          )
        : this.contexts.run(context, linkedCallback, context.lease));
    } catch (error) {
      throw leases.reduce((thrown, lease) => replaceNestedLossError(lease, thrown), error);
    } finally {
      context.end();
      await Promise.all(children.map(async (child) => child.release()));
    }
    return leases.reduce((value, lease) => throwIfLeaseLost(lease, value), result);
  }
}
