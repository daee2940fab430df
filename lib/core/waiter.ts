import type { IndexedSetItem } from '../common/indexed-set.ts';
import type { Claim } from '../common/lock-store.ts';
import type { TimerBucket, TimerScheduler, TimerTask } from '../common/timer-scheduler.ts';
import { AbortDispatcher, type Cancellable } from './abort-dispatcher.ts';

const MAX_WAITER_COUNT = 100_000;
let processWaiterCount = 0;

/**
 * One caller's wait for a claim, which ends with a grant, a timeout or a cancellation. Most locks
 * are uncontended, so the deadline timer is allocated only after the first conflict.
 */
export class Waiter implements IndexedSetItem, Cancellable {
  setIndex = 0;
  /** True if the claim is granted; false if the lock was still held at the deadline. */
  readonly result: Promise<boolean>;
  private resolve!: (isGranted: boolean) => void;
  cancel!: (reason: unknown) => void;
  private readonly abortDispatcher: AbortDispatcher | undefined;
  private deadlineTimer: DeadlineTimer | undefined;
  private isDisposed = false;
  private isPastDeadline = false;

  /**
   * Throws at `MAX_WAITER_COUNT`. Otherwise, the caller must call `dispose()` once `result`
   * settles.
   */
  constructor(
    private readonly scheduler: TimerScheduler,
    claim: Claim,
    readonly deadline: number,
    signal: AbortSignal | undefined,
  ) {
    if (processWaiterCount >= MAX_WAITER_COUNT) {
      throw new RangeError('this process has reached its limit of 100,000 waiters.');
    }
    this.result = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.cancel = reject;
    });
    claim.tryAcquire().then((status) => {
      if (this.isDisposed || status === 'granted') this.resolve(true);
      else this.waitInQueue(claim);
    }, this.cancel);
    this.abortDispatcher = signal && AbortDispatcher.subscribe(signal, this);
    processWaiterCount++;
  }

  dispose(): void {
    this.isDisposed = true;
    processWaiterCount--;
    this.abortDispatcher?.unsubscribe(this);
    if (this.deadlineTimer) this.scheduler.cancelTask(this.deadlineTimer);
  }

  /** The deadline applies only after a conflict: before one, the lock is not known to be held. */
  private waitInQueue(claim: Claim): void {
    this.deadlineTimer = new DeadlineTimer(this.scheduler, this.deadline, () =>
      this.onDeadline(claim),
    );
    claim.waitForGrant().then(() => this.isPastDeadline || this.resolve(true), this.cancel);
    this.deadlineTimer.onTimer();
  }

  /** The first conflict is stale by now, so only the store can tell whether the lock is held. */
  private onDeadline(claim: Claim): void {
    this.isPastDeadline = true;
    claim.tryAcquireOrDequeue().then((status) => this.resolve(status === 'granted'), this.cancel);
  }
}

/** Calls `onDeadline` at `deadline`, and reschedules itself if the scheduler fires early. */
class DeadlineTimer implements TimerTask {
  bucket: TimerBucket | undefined;
  setIndex = 0;

  constructor(
    private readonly scheduler: TimerScheduler,
    private readonly deadline: number,
    private readonly onDeadline: () => void,
  ) {}

  onTimer(): void {
    const now = performance.now();
    if (now >= this.deadline) this.onDeadline();
    else this.scheduler.scheduleTask(this, this.deadline, now);
  }
}
