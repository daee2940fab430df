import { waitWithTimeout } from '../common/async-utils.ts';
import { AbortDispatcher } from './abort-dispatcher.ts';
import type { LockRequest } from './lock-request.ts';

interface QueueTail {
  /** Resolves when this call and all earlier ones on its keys have unlocked. */
  readonly unlocked: Promise<unknown>;
  readonly isHandle: boolean;
}

/**
 * An in-process FIFO mutex per key. The calls of one lock scope share its leases, so the store
 * cannot provide mutual exclusion between them, and this does.
 */
export class KeyedMutex {
  private readonly tails = new Map<string, QueueTail>();

  /** Resolves with the function that unlocks, or with undefined on a timeout. */
  async lock(request: LockRequest): Promise<(() => void) | undefined> {
    const { keys, settings, form } = request;
    settings.signal?.throwIfAborted();
    const predecessors = keys.flatMap((key) => this.tails.get(key) ?? []);
    const timeoutMs = getTimeoutMs(request, predecessors);
    if (predecessors.length > 0 && timeoutMs === 0) return undefined;

    // All keys are enqueued atomically, so two lists cannot deadlock.
    const available = Promise.all(predecessors.map(({ unlocked }) => unlocked));
    const { promise, resolve } = Promise.withResolvers<void>();
    const tail = { unlocked: Promise.all([available, promise]), isHandle: form === 'handle' };
    for (const key of keys) this.tails.set(key, tail);
    const unlock = (): void => {
      for (const key of keys) if (this.tails.get(key) === tail) this.tails.delete(key);
      resolve();
    };

    if (
      predecessors.length === 0 ||
      (await waitForPromise(available, timeoutMs, settings.signal))
    ) {
      return unlock;
    }
    void available.then(unlock);
    settings.signal?.throwIfAborted();
    return undefined;
  }
}

/**
 * A callback waits for its siblings even without `wait`, for one `ttl`, which also ends a deadlock
 * between two of them. A holder that may be the caller itself is awaited only for `wait`.
 */
function getTimeoutMs({ form, settings, ttlMs }: LockRequest, predecessors: QueueTail[]): number {
  const isSibling =
    form === 'callback' &&
    settings.reentrant !== false &&
    !predecessors.some(({ isHandle }) => isHandle);
  return isSibling ? Math.max(settings.waitMs, ttlMs) : settings.waitMs;
}

/** Resolves to whether `promise` resolved before the timeout and before `signal` aborted. */
async function waitForPromise(
  promise: Promise<unknown>,
  timeoutMs: number,
  signal: AbortSignal | undefined,
): Promise<boolean> {
  const aborted = Promise.withResolvers<unknown>();
  const cancellation = { cancel: aborted.resolve };
  const dispatcher = signal && AbortDispatcher.subscribe(signal, cancellation);
  let isResolved = false;
  await waitWithTimeout(
    timeoutMs,
    Promise.race([promise.then(() => (isResolved = true)), aborted.promise]),
  );
  dispatcher?.unsubscribe(cancellation);
  return isResolved;
}
