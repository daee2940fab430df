import { LockError, LockHeldError, formatKey } from '../common/errors.ts';
import type { ActiveLease } from './active-lease.ts';
import type { LeaseReference } from './lease-reference.ts';
import { getMaxHolders } from './lock-options.ts';
import type { LockRequest } from './lock-request.ts';

/**
 * The `AsyncLocalStorage` value of one locked callback: its lease, the context of the enclosing
 * callback, and the lease references that a nested call can re-enter.
 */
export class CallContext {
  private isRunning = true;

  constructor(
    readonly lease: ActiveLease,
    private parent: CallContext | undefined,
    /** One for each lease of the calls around this one, outermost first. */
    private readonly inheritedReferences: readonly LeaseReference[],
    private readonly ownReference?: LeaseReference,
  ) {}

  /** Returns this context or its nearest ancestor whose callback has not ended. */
  findRunning(): CallContext | undefined {
    let context = this.isRunning ? this : this.parent;
    while (context && !context.isRunning) context = context.parent;
    return context;
  }

  /** The references that a call made in this context can still re-enter, outermost first. */
  listOpenReferences(): LeaseReference[] {
    return [...this.inheritedReferences, this.ownReference].flatMap(
      (reference) => reference?.findOpen() ?? [],
    );
  }

  end(): void {
    this.isRunning = false;
    // A timer keeps its context alive. Unlinked from finished ancestors, that retains no chain.
    this.parent = this.parent?.findRunning();
  }
}

/** Returns a key of `requested` that `lease` holds, if there is one. */
export function findCommonKey(lease: ActiveLease, requested: LockRequest): string | undefined {
  const heldKeys = new Set(lease.request.keys);
  return requested.keys.find((key) => heldKeys.has(key));
}

/**
 * Throws if `lease`, which holds a key of `requested`, allows more holders than `requested` does.
 */
export function validateReentry(lease: ActiveLease, requested: LockRequest): void {
  const held = lease.request;
  const isSameMode = held.settings.mode === requested.settings.mode;
  const heldPermits = getMaxHolders(held.settings);
  if (heldPermits === 1 || (isSameMode && getMaxHolders(requested.settings) >= heldPermits)) return;
  throw new LockError(
    requested.key,
    `Cannot acquire ${describeLockType(requested)} on ${formatKey(findCommonKey(lease, requested)!)} inside ${describeLockType(held)} on it: the call would wait for itself. Acquire the stricter lock first.`,
  );
}

function describeLockType({ settings }: LockRequest): string {
  return settings.permits > 1
    ? `a semaphore of ${settings.permits} permits`
    : `a ${settings.mode} lock`;
}

const REENTRANT_HINT =
  'Set reentrant: true if the holder awaits this call, or reentrant: false to contend for the lock.';

/**
 * For a call without `reentrant` whose async context holds its key. That context also reaches
 * callers that the holder does not await, so the call can only queue. Throws if it has no finite
 * `wait`; otherwise returns the conflict handler, which rejects so that the call is never skipped.
 */
export function createSelfConflictHandler({
  key,
  settings,
}: LockRequest): (retryAfterMs: number) => never {
  if (settings.waitMs === 0 || settings.waitMs === Infinity) {
    throw new LockError(
      key,
      `The async context of this call already holds the lock ${formatKey(key)}. ${REENTRANT_HINT}`,
    );
  }
  return (retryAfterMs) => {
    const detail = `The async context of this call held it when the wait began. ${REENTRANT_HINT}`;
    throw new LockHeldError(key, retryAfterMs, detail);
  };
}

/**
 * Waits for a child of each of `parents`. Always from the innermost lease outwards, and through all
 * of them, so that parallel calls that re-enter two keys in opposite orders do not deadlock.
 */
export async function acquireChildReferences(
  parents: readonly LeaseReference[],
  signal: AbortSignal | undefined,
): Promise<LeaseReference[]> {
  for (const parent of parents) parent.retain();
  const children: LeaseReference[] = [];
  try {
    for (const parent of parents.toReversed()) children.unshift(await parent.acquireChild(signal));
    return children;
  } catch (error) {
    for (const child of children) void child.release();
    throw error;
  } finally {
    for (const parent of parents) void parent.release();
  }
}
