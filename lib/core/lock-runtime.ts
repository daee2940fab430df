import { StoreClosedError } from '../common/errors.ts';
import { FailureLog } from '../common/failure-log.ts';
import type { LockLogger } from '../common/logger.ts';
import { TimerScheduler } from '../common/timer-scheduler.ts';
import type { Lease } from './lease.ts';
import { LockEventEmitter } from './lock-events.ts';

/**
 * The state that one app's leases and waiters share: the timer scheduler, the event emitter, the
 * logger, and a count of pending tasks (acquisitions, leases and releases) that shutdown drains.
 */
export class LockRuntime {
  readonly scheduler = new TimerScheduler();
  readonly events: LockEventEmitter;
  readonly failureLog: FailureLog;
  /** Leases whose long-hold warning has been logged. A flag would add a field to every lease. */
  readonly longHeldLeases = new WeakSet<Lease>();
  isClosed = false;
  /** Called when the last acquisition, lease or release has ended. */
  onIdle: (() => void) | undefined;
  private pendingTaskCount = 0;

  constructor(readonly logger: LockLogger) {
    this.events = new LockEventEmitter(logger);
    this.failureLog = new FailureLog(logger);
  }

  get isIdle(): boolean {
    return this.pendingTaskCount === 0;
  }

  /**
   * The store cannot decide this: a `MemoryLockStore` stays open for the other apps that share it.
   */
  throwIfClosed(): void {
    if (this.isClosed) throw new StoreClosedError();
  }

  beginTask(): void {
    this.pendingTaskCount++;
  }

  endTask(): void {
    if (--this.pendingTaskCount === 0) this.onIdle?.();
  }
}
