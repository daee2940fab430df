import { AsyncLocalStorage } from 'node:async_hooks';
import { POLL_INTERVAL_MS } from '../protocol/lua/lock-state.ts';

/** Where no handoff will be published: the holder is external, or there is no subscription. */
const FAST_POLL_INTERVAL_MS = 100;

/** What a waiter's latest conflict showed. */
export interface PollResult {
  readonly retryAfterMs: number;
  /** Whether a message can be expected when the lock is released. */
  readonly expectsNotification: boolean;
  /** True if Redis had dequeued the waiter, and so probably the process's other waiters too. */
  readonly wasRequeued: boolean;
}

export interface PollableWaiter {
  readonly storedName: string;
  readonly queueTicket: number;
  /** Repeats its acquire request. Resolves to undefined if it no longer waits, or Redis failed. */
  pollLock(): Promise<PollResult | undefined>;
}

interface KeyPollState {
  /** In FIFO order. */
  readonly waiters: Set<PollableWaiter>;
  /** `repeat`: a poll is in flight, and another was requested meanwhile. */
  status: 'idle' | 'polling' | 'repeat';
  timer: NodeJS.Timeout | undefined;
  /** How often all of the waiters have been requeued. */
  requeueCount: number;
}

/**
 * Polls for waiters whose handoff message never arrives: the holder died or is external, or a
 * connection was lost. Only the first waiter on each key polls, at intervals and at the holder's expiry.
 */
export class WaiterPoller {
  private readonly statesByName = new Map<string, KeyPollState>();
  private readonly runInRootContext = AsyncLocalStorage.snapshot();

  add(waiter: PollableWaiter, lastResult: PollResult | undefined): void {
    const state = this.statesByName.getOrInsertComputed(waiter.storedName, () => ({
      waiters: new Set(),
      status: 'idle',
      timer: undefined,
      requeueCount: 0,
    }));
    state.waiters.add(waiter);
    if (state.waiters.size === 1) this.schedulePoll(state, lastResult);
  }

  delete(waiter: PollableWaiter): void {
    const state = this.statesByName.get(waiter.storedName);
    if (!state?.waiters.delete(waiter) || state.waiters.size > 0) return;
    clearTimeout(state.timer);
    this.statesByName.delete(waiter.storedName);
  }

  /** Returns the ticket of this process's first waiter on a key, or 0. */
  getFirstTicket(storedName: string): number {
    return this.statesByName.get(storedName)?.waiters.values().next().value?.queueTicket ?? 0;
  }

  pollKey(storedName: string): void {
    const state = this.statesByName.get(storedName);
    if (state) void this.pollFirstWaiter(state);
  }

  pollAllKeys(): void {
    for (const state of this.statesByName.values()) void this.pollFirstWaiter(state);
  }

  /** Polls for one waiter. If Redis had dequeued it, the other waiters on its key are requeued too. */
  async pollWaiter(waiter: PollableWaiter): Promise<PollResult | undefined> {
    const state = this.statesByName.get(waiter.storedName);
    const requeueCount = state?.requeueCount;
    const result = await waiter.pollLock();
    // A requeue that began after this poll was sent covers the others; repeating it is quadratic.
    if (!result?.wasRequeued || !state || state.requeueCount !== requeueCount) return result;
    state.requeueCount++;
    for (const other of state.waiters) {
      if (other !== waiter) void other.pollLock();
    }
    return result;
  }

  private schedulePoll(state: KeyPollState, lastResult: PollResult | undefined): void {
    const intervalMs = lastResult?.expectsNotification ? POLL_INTERVAL_MS : FAST_POLL_INTERVAL_MS;
    // Aligned to the interval, so that the polls of many keys share a batch.
    const delayMs = Math.min(
      intervalMs - (performance.now() % intervalMs),
      lastResult?.retryAfterMs ?? Infinity,
    );
    state.timer = this.runInRootContext(() =>
      setTimeout(() => void this.pollFirstWaiter(state), delayMs + 2),
    );
  }

  private async pollFirstWaiter(state: KeyPollState): Promise<void> {
    if (state.status !== 'idle') return void (state.status = 'repeat');
    const [firstWaiter] = state.waiters;
    if (!firstWaiter) return;
    clearTimeout(state.timer);
    state.status = 'polling';
    const result = await this.pollWaiter(firstWaiter);
    const shouldRepeat =
      (state.status as KeyPollState['status']) === 'repeat' || !state.waiters.has(firstWaiter);
    state.status = 'idle';
    if (shouldRepeat) void this.pollFirstWaiter(state);
    else this.schedulePoll(state, result);
  }
}
