import { AbortDispatcher } from './abort-dispatcher.ts';
import type { ActiveLease } from './active-lease.ts';

/** A call that waits for its siblings. `start` is undefined once it has been cancelled. */
interface PendingChild {
  start: ((child: LeaseReference) => void) | undefined;
  next: PendingChild | undefined;
}

/**
 * One call's use of a lease. Calls that re-enter it become its children, one at a time in FIFO
 * order, so the references to a lease form a doubly linked list. A finished reference is unlinked,
 * except for the root, which releases the lease when it is the last one.
 */
export class LeaseReference {
  /** One for the call until it ends, plus one for each child that is waiting to start. */
  private useCount = 1;
  private isOpen = true;
  private child: LeaseReference | undefined;
  private firstPending: PendingChild | undefined;
  private lastPending: PendingChild | undefined;

  constructor(
    readonly lease: ActiveLease,
    private parent?: LeaseReference,
  ) {}

  /** Returns this reference or its nearest open ancestor, unless the lease has been released. */
  findOpen(): LeaseReference | undefined {
    if (this.lease.wasReleased) return undefined;
    let reference = this.isOpen ? this : this.parent;
    while (reference && !reference.isOpen) reference = reference.parent;
    return reference;
  }

  /** Keeps this reference open until a matching `release()`. */
  retain(): void {
    this.useCount++;
  }

  /** Returns the promise of the lease's release if this was its last use. */
  release(): Promise<unknown> | undefined {
    this.useCount--;
    return LeaseReference.advance(this);
  }

  /** Waits until earlier children have ended. The caller must retain this reference meanwhile. */
  async acquireChild(signal: AbortSignal | undefined): Promise<LeaseReference> {
    signal?.throwIfAborted();
    if (!this.child) return (this.child = new LeaseReference(this.lease, this));

    const { promise, resolve, reject } = Promise.withResolvers<LeaseReference>();
    const pending: PendingChild = { start: resolve, next: undefined };
    if (this.firstPending) this.lastPending!.next = pending;
    else this.firstPending = pending;
    this.lastPending = pending;

    const cancellation = {
      cancel(reason: unknown): void {
        pending.start = undefined;
        reject(reason);
      },
    };
    const dispatcher = signal && AbortDispatcher.subscribe(signal, cancellation);
    return promise.finally(() => dispatcher?.unsubscribe(cancellation));
  }

  /** Starts pending children and unlinks finished references, from `reference` towards the root. */
  private static advance(reference: LeaseReference): Promise<unknown> | undefined {
    for (;;) {
      reference.startNextChild();
      const { parent, child, useCount } = reference;
      if (useCount > 0 || (child && !parent)) return undefined;
      reference.isOpen = false;
      if (!parent) return reference.lease.release();
      parent.child = child;
      reference.child = undefined;
      if (child) child.parent = parent;
      reference = parent;
    }
  }

  private startNextChild(): void {
    while (!this.child && this.firstPending) {
      const { start, next } = this.firstPending;
      this.firstPending = next;
      start?.((this.child = new LeaseReference(this.lease, this)));
    }
  }
}
