import { AsyncLocalStorage } from 'node:async_hooks';
import { setTimeout as realSetTimeout } from 'node:timers';
import { type IndexedSetItem, IndexedSet } from './indexed-set.ts';

/** A scheduled callback. `onTimer` may be called early, so it must read the clock. */
export interface TimerTask extends IndexedSetItem {
  bucket: TimerBucket | undefined;
  onTimer(): void;
}

export interface TimerBucket {
  readonly dueAt: number;
  readonly tasks: IndexedSet<TimerTask>;
  timer: NodeJS.Timeout;
  /** False under a user's fake timers, which can be reset, so that `timer` would never fire. */
  readonly usesRealTimers: boolean;
}

/** Well within Node's 24.8-day limit for a timer. */
const MAX_TIMER_DELAY_MS = 2 ** 30;
/** Bounds the event-loop stall of a bucket of renewals, garbage collection included. */
const MAX_TASKS_PER_TICK = 200;

/**
 * Coalesces the timers of leases and waiters. Tasks that are due at about the same time share one
 * timer, so a lock creates no timer and renewals reach Redis in batches.
 */
export class TimerScheduler {
  private readonly buckets = new Map<number, TimerBucket>();
  /** A shared timer must not carry one caller's async context, and its locks, to the others. */
  private readonly runInRootContext = AsyncLocalStorage.snapshot();

  /** With `keepsProcessAlive: false`, pending tasks do not prevent the process from exiting. */
  constructor(private readonly options = { keepsProcessAlive: true }) {}

  /** Runs `task` at `dueAt`, or up to an eighth of the delay sooner. */
  scheduleTask(task: TimerTask, dueAt: number, now: number): void {
    this.cancelTask(task);
    const delayMs = Math.min(Math.max(dueAt - now, 1), MAX_TIMER_DELAY_MS);
    const resolutionMs = 1 << Math.max(0, 28 - Math.clz32(delayMs));
    const bucketDueAt = Math.floor((now + delayMs) / resolutionMs) * resolutionMs;
    task.bucket = this.findBucket(bucketDueAt) ?? this.createBucket(bucketDueAt, now);
    task.bucket.tasks.add(task);
    if (!this.options.keepsProcessAlive) task.bucket.timer.unref();
  }

  cancelTask(task: TimerTask): void {
    const { bucket } = task;
    if (!bucket) return;
    task.bucket = undefined;
    bucket.tasks.delete(task);
    if (bucket.tasks.items.length > 0) return;
    // Retained: the next lock probably needs the same bucket, so a single caller creates no timer.
    if (bucket.usesRealTimers) return void bucket.timer.unref();
    clearTimeout(bucket.timer);
    this.buckets.delete(bucket.dueAt);
  }

  *[Symbol.iterator](): Iterator<TimerTask> {
    for (const bucket of this.buckets.values()) yield* bucket.tasks.items;
  }

  private findBucket(bucketDueAt: number): TimerBucket | undefined {
    const bucket = this.buckets.get(bucketDueAt);
    if (bucket?.tasks.items.length !== 0) return bucket;
    if (!hasRealTimers()) return undefined;
    bucket.timer.ref();
    return bucket;
  }

  private createBucket(bucketDueAt: number, now: number): TimerBucket {
    const timer = this.runInRootContext(() =>
      setTimeout(() => this.runBucketTasks(bucket), bucketDueAt - now),
    );
    const bucket: TimerBucket = {
      dueAt: bucketDueAt,
      tasks: new IndexedSet(),
      timer,
      usesRealTimers: hasRealTimers(),
    };
    this.buckets.set(bucketDueAt, bucket);
    return bucket;
  }

  private runBucketTasks(bucket: TimerBucket): void {
    const dueTasks = bucket.tasks.items.slice(0, MAX_TASKS_PER_TICK);
    for (const task of dueTasks) {
      if (task.bucket !== bucket) continue;
      this.cancelTask(task);
      task.onTimer();
    }
    if (bucket.tasks.items.length > 0) bucket.timer = setTimeout(() => this.runBucketTasks(bucket));
    else if (this.buckets.get(bucket.dueAt) === bucket) this.buckets.delete(bucket.dueAt);
  }
}

function hasRealTimers(): boolean {
  return setTimeout === realSetTimeout;
}
