import { waitForPendingIo } from '../../../common/async-utils.ts';
import type { PrimaryConnection } from '../connection/primary-connection.ts';
import { type Operation, RedisTimeoutError } from '../protocol/operation.ts';
import type { OperationQueue } from './operation-queue.ts';

/** Rejects the operations that a node has not served within `timeout`, with one timer for them all. */
export class TimeoutMonitor {
  /** The send time of the latest batch that was answered. */
  private lastProgressAt = 0;
  /** When this process last came out of an event-loop stall. */
  private resumedAt = 0;
  private lastCheckAt = performance.now();
  private readonly checkIntervalMs: number;
  private readonly timer: NodeJS.Timeout;

  constructor(
    private readonly queue: OperationQueue,
    private readonly connection: PrimaryConnection,
    readonly timeoutMs: number,
  ) {
    this.checkIntervalMs = Math.min(timeoutMs / 20, 50);
    this.timer = setInterval(() => void this.rejectTimedOutOperations(), this.checkIntervalMs);
  }

  /** Redis has answered a batch that was sent at `sentAt`. */
  recordProgress(sentAt: number): void {
    this.lastProgressAt = Math.max(this.lastProgressAt, sentAt);
  }

  /** A backlog is not an outage: nothing times out while other operations are being answered. */
  getDeadline({ timeoutStartedAt }: Operation): number {
    return (
      Math.max(timeoutStartedAt, this.lastProgressAt) + this.timeoutMs - 2 * this.checkIntervalMs
    );
  }

  /** Until when an operation that Redis answers, but does not serve, may be retried. */
  getRetryDeadline({ timeoutStartedAt }: Operation): number {
    return Math.max(timeoutStartedAt, this.resumedAt) + this.timeoutMs;
  }

  close(): void {
    clearInterval(this.timer);
  }

  private async rejectTimedOutOperations(): Promise<void> {
    const startedAt = performance.now();
    // A stalled process reads no reply, so that time does not count against Redis.
    if (startedAt - this.lastCheckAt > this.timeoutMs / 2)
      this.lastProgressAt = this.resumedAt = startedAt;
    this.lastCheckAt = startedAt;
    if (this.queue.isEmpty || startedAt - this.lastProgressAt < this.checkIntervalMs) return;
    await waitForPendingIo();
    const now = performance.now();
    let error: Error | undefined;
    const rejectOrKeep = (operation: Operation): boolean => {
      operation.timeoutStartedAt ||= now - this.checkIntervalMs;
      if (!operation.cancelIfObsolete() && now >= this.getDeadline(operation)) {
        operation.reject(
          (error ??= new RedisTimeoutError(this.timeoutMs, this.connection.lastError)),
        );
      }
      return !operation.isSettled;
    };
    // An operation that the restart grace defers times out only once the heartbeat has failed.
    this.queue.filterOperations(rejectOrKeep, this.connection.isReady);
  }
}
