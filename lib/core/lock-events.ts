import { Observable, type Observer, Subject, Subscriber, type Subscription } from 'rxjs';
import {
  type LockKey,
  type LockLostError,
  type LockUnavailableError,
  getErrorMessage,
} from '../common/errors.ts';
import type { LockLogger } from '../common/logger.ts';

/**
 * A lifecycle event of one call. The first is `acquired`, `held` or `unavailable`, and an acquired
 * lock ends with `released` or `lost`. `waitMs` is measured from the call, and `holdMs` from
 * the grant.
 */
export type LockEvent =
  | { type: 'acquired'; key: LockKey; waitMs: number }
  | { type: 'held'; key: LockKey; waitMs: number; retryAfterMs: number }
  | { type: 'unavailable'; key: LockKey; waitMs: number; error: LockUnavailableError }
  | { type: 'released'; key: LockKey; holdMs: number }
  | { type: 'lost'; key: LockKey; holdMs: number; error: LockLostError };

/**
 * The source of `events$`. The core emits through `observer`, and the app subscribes to `stream`.
 */
export class LockEventEmitter {
  private readonly subject = new Subject<LockEvent>();
  readonly stream: Observable<LockEvent>;

  constructor(logger: LockLogger) {
    this.stream = new ErrorIsolatingObservable(this.subject, (error) =>
      logger.error(`A subscriber to events$ failed: ${getErrorMessage(error)}`),
    );
  }

  /** Undefined without subscribers, so that `observer?.next({ ... })` allocates no event. */
  get observer(): Observer<LockEvent> | undefined {
    return this.subject.observed ? this.subject : undefined;
  }
}

/**
 * An `Observable` that passes its subscribers' errors to `reportError`. RxJS would rethrow them
 * from a timer, which terminates a process that may hold locks.
 */
class ErrorIsolatingObservable<T> extends Observable<T> {
  constructor(
    source: Observable<T>,
    private readonly reportError: (error: unknown) => void,
  ) {
    super((subscriber) => source.subscribe(subscriber));
  }

  override pipe(...operators: unknown[]): Observable<never> {
    return new ErrorIsolatingObservable(
      super.pipe(...(operators as [])) as Observable<never>,
      this.reportError,
    );
  }

  override subscribe(
    target?: Partial<Observer<T>> | ((value: T) => unknown) | null,
    error?: ((error: unknown) => void) | null,
    complete?: (() => void) | null,
  ): Subscription {
    // An operator catches its own errors, and passes them down the pipe.
    if (target instanceof Subscriber) return super.subscribe(target);
    const observer =
      target && typeof target === 'object' ? target : { next: target, error, complete };
    return super.subscribe({
      next: (value) => void Promise.try(() => observer.next?.(value)).catch(this.reportError),
      error: (cause) => (observer.error ? observer.error(cause) : this.reportError(cause)),
      complete: () => observer.complete?.(),
    });
  }
}
