import type { Operation } from '../protocol/operation.ts';

/**
 * The unsettled operations for one node. Each is pending (not yet sent, in FIFO order), deferred
 * (until the restart grace ends) or in flight.
 */
export class OperationQueue {
  pendingKeyCount = 0;
  /** The encoded size of the batches in flight. */
  inFlightCharacterCount = 0;
  private pending: Operation[] = [];
  /** The entries of `pending` before this index have been dequeued. */
  private headIndex = 0;
  private deferred: Operation[] = [];
  private readonly inFlightBatches: Operation[][] = [];

  get isEmpty(): boolean {
    return this.pendingKeyCount + this.inFlightCharacterCount + this.deferred.length === 0;
  }

  add(operation: Operation): void {
    this.pending.push(operation);
    this.pendingKeyCount += operation.owner.storedNames.length;
  }

  prependOperations(operations: Operation[]): void {
    if (operations.length === 0) return;
    this.pending = operations.concat(this.pending.slice(this.headIndex));
    this.headIndex = 0;
    for (const { owner } of operations) this.pendingKeyCount += owner.storedNames.length;
  }

  /** Dequeues pending operations until they have `keyCount` keys, or none is left. */
  dequeueOperations(keyCount: number): Operation[] {
    const startIndex = this.headIndex;
    if (startIndex === 0 && keyCount >= this.pendingKeyCount) {
      const operations = this.pending;
      this.pending = [];
      this.pendingKeyCount = 0;
      return operations;
    }
    const remainingKeyCount = Math.max(0, this.pendingKeyCount - keyCount);
    while (this.pendingKeyCount > remainingKeyCount) {
      this.pendingKeyCount -= this.pending[this.headIndex++]!.owner.storedNames.length;
    }
    const operations = this.pending.slice(startIndex, this.headIndex);
    // Compacting each time would make draining a long queue quadratic.
    if (this.headIndex * 2 >= this.pending.length) {
      this.pending = this.pending.slice(this.headIndex);
      this.headIndex = 0;
    }
    return operations;
  }

  deferOperation(operation: Operation): void {
    this.deferred.push(operation);
  }

  /** Time in the restart grace does not count towards a timeout. */
  restartDeferredTimeouts(): void {
    const now = performance.now();
    this.deferred = this.deferred.filter((operation) => !operation.cancelIfObsolete());
    for (const operation of this.deferred) operation.timeoutStartedAt = now;
  }

  resumeDeferredOperations(): void {
    this.prependOperations(this.deferred.splice(0));
  }

  addInFlightBatch(batch: Operation[], characterCount: number): void {
    this.inFlightBatches.push(batch);
    this.inFlightCharacterCount += characterCount;
  }

  removeInFlightBatch(batch: Operation[], characterCount: number): void {
    this.inFlightBatches.splice(this.inFlightBatches.indexOf(batch), 1);
    this.inFlightCharacterCount -= characterCount;
  }

  /** Call when the socket has closed. Its operations return to the front of the queue, in order. */
  requeueInFlightOperations(): void {
    const operations = this.inFlightBatches.splice(0).flat();
    this.inFlightCharacterCount = 0;
    for (const operation of operations) operation.wasResent = true;
    this.prependOperations(operations);
  }

  /** Removes and returns the operations that are not in flight. */
  drainUnsentOperations(): Operation[] {
    return [...this.deferred.splice(0), ...this.dequeueOperations(Infinity)];
  }

  /** Calls `predicate` on the operations, and removes the unsent ones for which it returns false. */
  filterOperations(
    predicate: (operation: Operation) => boolean,
    shouldSkipDeferred: boolean,
  ): void {
    for (const batch of this.inFlightBatches) batch.forEach(predicate);
    const skipped = shouldSkipDeferred ? this.deferred.splice(0) : [];
    this.prependOperations(this.drainUnsentOperations().filter(predicate));
    this.deferred = skipped;
  }
}
