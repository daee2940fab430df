import { addAbortListener } from 'node:events';

/** An operation that an `AbortSignal` can cancel. */
export interface Cancellable {
  cancel(reason: unknown): void;
}

/**
 * Cancels every subscriber of an `AbortSignal` from a single abort listener. A listener for each
 * subscriber would be quadratic, because adding one is linear in the signal's listener count.
 */
export class AbortDispatcher {
  private static readonly dispatchersBySignal = new Map<AbortSignal, AbortDispatcher>();
  private readonly subscribers = new Set<Cancellable>();
  private readonly listener: Disposable;

  private constructor(private readonly signal: AbortSignal) {
    this.listener = addAbortListener(signal, () => {
      for (const subscriber of this.subscribers) subscriber.cancel(signal.reason);
    });
  }

  /** The signal must not have aborted yet. The caller must call `unsubscribe()` afterwards. */
  static subscribe(signal: AbortSignal, subscriber: Cancellable): AbortDispatcher {
    const dispatcher = this.dispatchersBySignal.getOrInsertComputed(
      signal,
      () => new AbortDispatcher(signal),
    );
    dispatcher.subscribers.add(subscriber);
    return dispatcher;
  }

  unsubscribe(subscriber: Cancellable): void {
    this.subscribers.delete(subscriber);
    if (this.subscribers.size > 0) return;
    this.listener[Symbol.dispose]();
    AbortDispatcher.dispatchersBySignal.delete(this.signal);
  }
}
