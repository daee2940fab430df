import { type LockKey, LockUnavailableError, formatKey } from '../common/errors.ts';
import type { LockStore } from '../common/lock-store.ts';
import { SILENT_LOGGER } from '../common/logger.ts';
import { RESERVED_PREFIX } from '../common/owner-value.ts';
import { Acquirer } from './acquirer.ts';
import type { ConflictHandler, LockCallback } from './callback-runner.ts';
import type { HeldLease } from './held-lease.ts';
import type { Lease } from './lease.ts';
import { parseKeys } from './lock-key.ts';
import { DEFAULT_SETTINGS, type LockSettings } from './lock-options.ts';
import { LockConflict, LockRequest } from './lock-request.ts';
import { LockRuntime } from './lock-runtime.ts';
import type { Locker } from './locker.ts';

/**
 * The tolerated clock skew between instances. A tick's marker expires this long after the next
 * tick.
 */
const MAX_CLOCK_SKEW_MS = 10 * 60_000;
/** For how long its owner restores a tick's marker after Redis restarts. */
const MARKER_RESTORE_MS = 60_000;
/**
 * Instances claim a marker at the same moment, and a quorum settles a split vote only by waiting.
 */
const MARKER_WAIT_MS = 400;
const MANUAL_RUN_MARKER_TTL_MS = 60 * 60_000;

/** One firing of a cron schedule on this instance. */
export interface Tick {
  /** The same on every instance, however late it fires within the period. */
  readonly id: string;
  readonly nextTickDelayMs: number;
  /**
   * The names of the markers that it has acquired, so that a retry does not compete for them again.
   */
  readonly wonMarkers: Set<string>;
}

/** One call of a cron method. `tick` is undefined for a manual call. */
export interface CronCall<T> {
  readonly methodName: string;
  readonly tick: Tick | undefined;
  readonly key: LockKey;
  readonly settings: LockSettings;
  readonly callback: LockCallback<T>;
  readonly onConflict: ConflictHandler<T>;
}

/**
 * Runs each cron tick once across all instances. Its state is in markers: non-renewing leases on
 * reserved keys, which are supported by every store and are restored after a restart:
 *
 * - `tick`: the instance that acquires it runs that tick.
 * - `finished`: the owner's run has ended, and its key is retained only to exclude version 0.1.0,
 *   which has no markers. Any call of a cron method may release that key.
 * - `manual`: the owner was called manually, so a tick waits for it instead of being skipped.
 */
export class TickCoordinator {
  /** Has its own runtime, so that markers do not count as the app's locks, nor delay shutdown. */
  private readonly acquirer: Acquirer;
  private isStopped = false;

  constructor(
    private readonly locker: Locker,
    store: LockStore,
    private readonly runtime: LockRuntime,
  ) {
    const markerRuntime = new LockRuntime(SILENT_LOGGER);
    this.acquirer = new Acquirer(store, markerRuntime);
    // A failed marker acquisition ends the cron call, so its event, which has the call's key, is
    // forwarded.
    markerRuntime.events.stream.subscribe((event) => {
      if (event.type === 'held' || event.type === 'unavailable')
        runtime.events.observer?.next(event);
    });
  }

  /** Leaves later ticks to the other instances. */
  stop(): void {
    this.isStopped = true;
  }

  async runCronCall<T>(call: CronCall<T>): Promise<T | null> {
    const { methodName, tick, key, onConflict } = call;
    const markerName = tick && `tick:${methodName}:${tick.id}:${JSON.stringify(parseKeys(key))}`;
    if (!markerName || tick.wonMarkers.has(markerName)) return this.runManually(call);

    const startedAt = performance.now();
    const ttlMs = Math.ceil(tick.nextTickDelayMs) + MAX_CLOCK_SKEW_MS;
    let marker: HeldLease | undefined;
    try {
      if (!this.isStopped)
        marker = await this.acquireMarker(key, markerName, ttlMs, MARKER_WAIT_MS);
    } catch (error) {
      if (!this.isStopped) throw error;
    }
    if (!marker && this.isStopped) {
      this.locker.logger.warn(`Skipped a tick of ${methodName}: the app is shutting down.`);
      return null;
    }
    if (!marker) return onConflict(Math.ceil(tick.nextTickDelayMs));
    setTimeout(() => marker.abandon(), MARKER_RESTORE_MS).unref();
    // Ticks that the restart grace period has delayed are granted together, and must not skip each
    // other.
    const delayMs = performance.now() - startedAt;
    let waitMs = Math.max(call.settings.waitMs, delayMs > 2 * MARKER_WAIT_MS ? delayMs : 0);
    const callbackWithMarker: LockCallback<T> = (lease) => {
      tick.wonMarkers.add(markerName);
      return call.callback(lease);
    };
    try {
      if ((await this.releaseFinishedRuns(key)).hasManualRun) {
        waitMs = Math.max(waitMs, tick.nextTickDelayMs || Infinity);
      }
      return await this.runLocked({
        ...call,
        callback: callbackWithMarker,
        settings: { ...call.settings, waitMs },
      });
    } finally {
      // An instance that fires later can still run a tick that did not start here.
      if (!tick.wonMarkers.has(markerName)) await marker.release();
    }
  }

  private async runManually<T>(call: CronCall<T>): Promise<T> {
    await this.releaseFinishedRuns(call.key);
    let marker: HeldLease | undefined;
    const callbackWithMarker: LockCallback<T> = async (lease) => {
      marker = await this.acquireMarker(
        call.key,
        `manual:${lease.value}`,
        MANUAL_RUN_MARKER_TTL_MS,
      );
      return call.callback(lease);
    };
    try {
      return await this.runLocked({ ...call, callback: callbackWithMarker });
    } finally {
      await marker?.release();
    }
  }

  private runLocked<T>({ key, callback, settings, onConflict }: CronCall<T>): Promise<T> {
    const retainUntil = settings.schedule?.retainUntil ?? 0;
    const onReleased = async ({ value }: Lease): Promise<void> => {
      const remainingMs = Math.ceil(retainUntil - performance.now());
      if (remainingMs <= 0) return;
      try {
        (await this.acquireMarker(key, `finished:${value}`, remainingMs + 2000))?.abandon();
      } catch (error) {
        this.runtime.failureLog.warn(
          `The run under the lock ${formatKey(key)} could not be marked as finished`,
          error,
        );
      }
    };
    return this.locker.runWithLock(
      key,
      callback,
      { ...settings, schedule: { retainUntil, onReleased } },
      onConflict,
    );
  }

  private async releaseFinishedRuns(key: LockKey): Promise<{ hasManualRun: boolean }> {
    const { locker } = this;
    const hasMarker = async (name: string): Promise<boolean> =>
      (await locker.inspect(RESERVED_PREFIX + name)) !== null;
    const releaseIfFinished = async (singleKey: string): Promise<boolean> => {
      const owner = (await locker.inspect(singleKey))?.holders[0]?.owner;
      if (owner === undefined) return false;
      // In this order, since `finished` is written before `manual` is released.
      const isManual = await hasMarker(`manual:${owner}`);
      if (!(await hasMarker(`finished:${owner}`))) return isManual;
      await locker.releaseByOwnerValue(singleKey, owner);
      return false;
    };
    try {
      return {
        hasManualRun: (await Promise.all(parseKeys(key).map(releaseIfFinished))).includes(true),
      };
    } catch (error) {
      throw new LockUnavailableError(
        key,
        error instanceof LockUnavailableError ? error.cause : error,
      );
    }
  }

  /** Resolves to undefined if the marker exists. `key` is the lock that an error names. */
  private async acquireMarker(
    key: LockKey,
    name: string,
    ttlMs: number,
    waitMs = 0,
  ): Promise<HeldLease | undefined> {
    const settings = { ...DEFAULT_SETTINGS, renew: false, waitMs };
    const marker = await this.acquirer.acquire(
      new LockRequest(key, [RESERVED_PREFIX + name], ttlMs, settings, 'handle'),
    );
    if (marker instanceof LockConflict) return undefined;
    marker.detach();
    return marker;
  }
}
