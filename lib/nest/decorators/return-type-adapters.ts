import { addAbortListener } from 'node:events';
import { setImmediate } from 'node:timers';
import { EMPTY, from, isObservable, mergeMap, Observable, of, type Subscriber } from 'rxjs';
import { MAX_TIMEOUT_MS } from '../../common/async-utils.ts';
import { getErrorMessage, formatKey } from '../../common/errors.ts';
import type { ActiveLease } from '../../core/active-lease.ts';
import { logger } from '../logger.ts';
import { isSseHandler } from '../transport/handler-metadata.ts';
import { requestContextStorage } from '../transport/request-context.ts';

// One adapter per return type, because the return type determines when the lock is released.

type LeaseCallback = (lease: ActiveLease) => unknown;

/**
 * Runs `callback` under the lock of one call, or resolves to its `onHeld` result. `signal` aborts
 * the wait for the lock.
 */
export type LockRunner = (callback: LeaseCallback, signal?: AbortSignal) => Promise<unknown>;

/** Holds the lock from each subscription until termination, unsubscription or lease loss. */
export function lockObservable(
  runWithLock: LockRunner,
  invokeMethod: () => unknown,
): Observable<unknown> {
  return new Observable((subscriber) => {
    const unsubscribeController = new AbortController();
    const runSubscription = async (lease: ActiveLease): Promise<unknown> => {
      if (subscriber.closed || !lease.held) return EMPTY;
      // Awaited, because an inner decorator may have made the method asynchronous.
      const source = toObservable(await invokeMethod());
      if (lease.held) await forwardStream(source, subscriber, lease, unsubscribeController.signal);
      return EMPTY;
    };
    // The subscriber is notified of termination after the release, so it can reacquire immediately.
    runWithLock(runSubscription, unsubscribeController.signal).then(
      (remainder) => toObservable(remainder).subscribe(subscriber),
      (error: unknown) => subscriber.error(error),
    );
    return () => unsubscribeController.abort();
  });
}

/**
 * Resolves when the lock can be released. Unsubscribing cannot cancel a promise inside `source`, so
 * a `source` that has not emitted stays subscribed until it emits, for at most one `ttl`.
 */
async function forwardStream(
  source: Observable<unknown>,
  subscriber: Subscriber<unknown>,
  lease: ActiveLease,
  unsubscribeSignal: AbortSignal,
): Promise<void> {
  const request = requestContextStorage.getStore();
  // An SSE stream may be idle indefinitely, and normally ends when its client disconnects.
  const isEventStream = request !== undefined && isSseHandler(request.handler);
  if (isEventStream) lease.markIndefinite();
  const { promise, resolve, reject } = Promise.withResolvers<void>();
  let hasEmitted = false;
  using resources = new DisposableStack();

  resources.use(addAbortListener(lease.signal, () => resolve()));
  resources.use(
    addAbortListener(unsubscribeSignal, () => {
      if (hasEmitted || isEventStream || resources.disposed) return resolve();
      resources.adopt(
        setTimeout(resolve, Math.min(lease.request.ttlMs, MAX_TIMEOUT_MS)),
        clearTimeout,
      );
    }),
  );
  const subscription = source.subscribe({
    next: (value) => {
      hasEmitted = true;
      if (subscriber.closed) resolve();
      else subscriber.next(value);
    },
    error: (error: unknown) => {
      if (subscriber.closed)
        logger.warn(
          `A stream under the lock ${formatKey(lease.key)} failed after it was unsubscribed: ${getErrorMessage(error)}`,
        );
      reject(error);
    },
    complete: resolve,
  });
  resources.defer(() => subscription.unsubscribe());
  await promise;
}

/**
 * Holds the lock until the promise settles or, if it resolves to an Observable, until that
 * terminates.
 */
export function lockPromise(
  runWithLock: LockRunner,
  invokeMethod: () => unknown,
): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const lockedCall: Promise<unknown> = runWithLock(async (lease) => {
      const result = await invokeMethod();
      if (!isObservable(result)) return result;

      // An immediate subscriber, such as Nest, continues under this lease without a gap. The
      // Observable may never be subscribed, so the lease is kept only until `setImmediate` fires; a
      // later subscriber acquires a new lease.
      const handoff = Promise.withResolvers<LeaseCallback | undefined>();
      let runStreamWithLock: LockRunner = (callback) => {
        completeHandoff(callback);
        return lockedCall;
      };
      const completeHandoff = (callback?: LeaseCallback): void => {
        runStreamWithLock = runWithLock;
        handoff.resolve(callback);
      };
      setImmediate(completeHandoff);
      resolve(
        lockObservable(
          (callback, signal) => runStreamWithLock(callback, signal),
          () => result,
        ),
      );
      return (await handoff.promise)?.(lease);
    });
    lockedCall.then(resolve, reject);
  });
}

/**
 * For a method without return type metadata (the type is inferred, or imported with `import type`).
 * The result must be returned before the method runs and its type is known, so it is both a
 * thenable and an Observable.
 */
export function lockPromiseOrObservable(
  runWithLock: LockRunner,
  invokeMethod: () => unknown,
): unknown {
  const promise = lockPromise(runWithLock, invokeMethod);
  return Object.assign(from(promise).pipe(mergeMap(toObservable)), {
    // oxlint-disable-next-line unicorn/no-thenable
    then: promise.then.bind(promise),
    catch: promise.catch.bind(promise),
    finally: promise.finally.bind(promise),
  });
}

function toObservable(value: unknown): Observable<unknown> {
  return isObservable(value) ? value : of(value);
}
