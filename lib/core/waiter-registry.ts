import { IndexedSet } from '../common/indexed-set.ts';
import type { Claim } from '../common/lock-store.ts';
import type { TimerScheduler } from '../common/timer-scheduler.ts';
import { Waiter } from './waiter.ts';

const SHUTDOWN_MESSAGE = 'the app is shutting down.';

/** Creates a `Waiter` for each queued claim and tracks it, so that shutdown can cancel the wait. */
export class WaiterRegistry {
  private readonly waiters = new IndexedSet<Waiter>();
  private isShuttingDown = false;

  constructor(private readonly scheduler: TimerScheduler) {}

  /** Resolves to `'held'` if the lock is still held at `deadline`, a `performance.now()` time. */
  async waitForGrant(
    claim: Claim,
    deadline: number,
    signal: AbortSignal | undefined,
  ): Promise<'granted' | 'held'> {
    signal?.throwIfAborted();
    if (this.isShuttingDown && deadline === Infinity) throw new Error(SHUTDOWN_MESSAGE);
    const waiter = new Waiter(this.scheduler, claim, deadline, signal);
    this.waiters.add(waiter);
    try {
      return (await waiter.result) ? 'granted' : 'held';
    } finally {
      this.waiters.delete(waiter);
      waiter.dispose();
    }
  }

  /** Rejects current and future waits that have no deadline. */
  cancelUnboundedWaits(): void {
    this.cancelWaits(({ deadline }) => deadline === Infinity);
  }

  /** Rejects all current waits, and future waits that have no deadline. */
  cancelAllWaits(): void {
    this.cancelWaits(() => true);
  }

  private cancelWaits(predicate: (waiter: Waiter) => boolean): void {
    this.isShuttingDown = true;
    const reason = new Error(SHUTDOWN_MESSAGE);
    for (const waiter of this.waiters.items) {
      if (predicate(waiter)) waiter.cancel(reason);
    }
  }
}
