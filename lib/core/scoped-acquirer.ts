import { AsyncLocalStorage } from 'node:async_hooks';
import type { Acquirer } from './acquirer.ts';
import type { ActiveLease } from './active-lease.ts';
import { LockConflict, type LockRequest } from './lock-request.ts';
import { LockScope, RetainedLease } from './lock-scope.ts';
import { validateReentry } from './reentrancy.ts';
import { ScopedLease } from './scoped-lease.ts';

/**
 * Adds lock scopes to an `Acquirer`. It tracks the open scopes in the async context. A request
 * inside a scope reuses the leases that the scope retains; any other goes directly to the
 * `Acquirer`.
 */
export class ScopedAcquirer {
  /** The scopes around the caller, outermost first. Some may have closed since. */
  private readonly scopes = new AsyncLocalStorage<readonly LockScope[]>();

  constructor(private readonly acquirer: Acquirer) {}

  runInScope<T>(callback: () => T | PromiseLike<T>): Promise<T> {
    const outerScopes = this.listOpenScopes();
    const scope = new LockScope(outerScopes[0]);
    return this.scopes.run([...outerScopes, scope], () => scope.run(callback));
  }

  acquire(request: LockRequest): Promise<ActiveLease | LockConflict> {
    const { methodScope } = request.settings;
    const scopes = (methodScope ?? this.scopes.getStore()) && this.listOpenScopes(methodScope);
    return scopes?.length
      ? acquireInScopes(this.acquirer, request, scopes)
      : this.acquirer.acquire(request);
  }

  private listOpenScopes(methodScope?: LockScope): LockScope[] {
    const scopes = [...(this.scopes.getStore() ?? []), methodScope];
    return scopes.filter((scope): scope is LockScope => scope?.isOpen === true);
  }
}

/** Acquires inside `scopes`: reuses the leases that they retain, and has them retain the rest. */
async function acquireInScopes(
  acquirer: Acquirer,
  request: LockRequest,
  scopes: readonly LockScope[],
): Promise<ScopedLease | LockConflict> {
  const { keys, settings } = request;
  const deadline = performance.now() + settings.waitMs;
  const unlockMutex = await scopes[0]!.mutex.lock(request);
  if (!unlockMutex) return new LockConflict(request.key, request.ttlMs);

  let reused = [...new Set(keys.flatMap((key) => findRetainedLease(scopes, key) ?? []))];
  // Such a call may be an event handler that is not awaited, which must not run before the commit.
  if (
    settings.reentrant === false &&
    reused.some(({ lease }) => lease.request.settings.reentrant !== false)
  ) {
    reused = [];
    unlockMutex();
  }
  const retainedLeases = reused.map((retained) => retained.retain());
  const scopedLease = new ScopedLease(request, retainedLeases, unlockMutex);
  try {
    for (const { lease } of reused) {
      validateReentry(lease, request);
      if (!lease.held) throw lease.createLossError();
    }
    const reusedKeys = new Set(reused.flatMap(({ lease }) => lease.request.keys));
    const missingKeys = keys.filter((key) => !reusedKeys.has(key));
    if (missingKeys.length > 0) {
      const waitMs = Math.max(0, deadline - performance.now());
      const lease = await acquirer.acquire(request.withKeys(missingKeys, { ...settings, waitMs }));
      if (lease instanceof LockConflict) return await scopedLease.release().then(() => lease);
      retainedLeases.push(new RetainedLease(lease).retain());
    }
  } catch (error) {
    await scopedLease.release();
    throw error;
  }
  if (settings.deferRelease) {
    for (const scope of scopes) for (const retained of retainedLeases) scope.retainLease(retained);
  }
  return scopedLease;
}

function findRetainedLease(scopes: readonly LockScope[], key: string): RetainedLease | undefined {
  return scopes.map((scope) => scope.findLease(key)).findLast(Boolean);
}
