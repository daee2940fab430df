import { LockHeldError, type LockKey, formatKey } from '../../common/errors.ts';
import { type LockSettings, getMaxHolders } from '../../core/lock-options.ts';
import { LockConflict } from '../../core/lock-request.ts';
import type { LockScope } from '../../core/lock-scope.ts';
import type { Locker } from '../../core/locker.ts';
import type { CronCall } from '../../core/tick-coordinator.ts';
import { logger } from '../logger.ts';
import {
  isCqrsEventHandler,
  isCronHandler,
  isGrpcHandler,
  isEventDrivenHandler,
  isScheduledHandler,
} from '../transport/handler-metadata.ts';
import { createDisconnectSignal } from '../transport/http-response.ts';
import { type RequestContext, requestContextStorage } from '../transport/request-context.ts';
import { isActiveJob, delayJob } from './bullmq-job.ts';
import { tickStorage } from './cron-ticks.ts';
import { getInjectedLocker } from './locker-injection.ts';
import type { LockRunner } from './return-type-adapters.ts';
import { createHoldAtLeastResolver } from './schedule-hold.ts';

type MethodCallback<T> = (this: object, ...args: unknown[]) => T;

/** The validated options of one `@DistributedLock`. */
export interface MethodLockSettings {
  readonly key: LockKey | MethodCallback<LockKey>;
  /** Undefined selects the module's `onHeld`. */
  readonly onHeld: 'skip' | 'throw' | MethodCallback<unknown> | undefined;
  readonly settings: LockSettings;
  readonly hasExplicitHoldAtLeast: boolean;
}

/**
 * Executes the calls of one `@DistributedLock` method: resolves the key, runs the method under the
 * lock, and applies `onHeld` on a conflict. It is created on the first call, when the metadata of
 * all the method's decorators is available.
 */
export class LockedMethod {
  readonly isGrpcHandler: boolean;
  readonly #methodLock: MethodLockSettings;
  readonly #qualifiedName: string;
  /** The function that Nest calls: this decorator's wrapper, or an outer decorator's. */
  readonly #handler: object;
  readonly #isEventDriven: boolean;
  readonly #isScheduled: boolean;
  readonly #shouldRunOncePerTick: boolean;
  readonly #settings: LockSettings;
  readonly #resolveHoldAtLeastMs: (() => Promise<number>) | undefined;

  constructor(
    prototype: object,
    name: string | symbol,
    methodLock: MethodLockSettings,
    isOutermostLock: boolean,
  ) {
    const handler: object = (this.#handler = Reflect.get(prototype, name));
    this.#methodLock = methodLock;
    this.#qualifiedName = `${prototype.constructor.name}.${String(name)}`;
    this.isGrpcHandler = isGrpcHandler(handler);
    this.#isEventDriven = isEventDrivenHandler(handler) || isCqrsEventHandler(prototype, name);
    this.#isScheduled = isScheduledHandler(handler);
    // A lock with several holders must admit several instances in the same tick.
    this.#shouldRunOncePerTick =
      isOutermostLock && isCronHandler(handler) && getMaxHolders(methodLock.settings) === 1;
    // Only the outermost lock is non-reentrant: an inner lock must keep the outer one, which
    // belongs to the same call.
    const { reentrant = this.#isEventDriven && isOutermostLock ? false : undefined } =
      methodLock.settings;
    this.#settings = { ...methodLock.settings, reentrant };
    this.#resolveHoldAtLeastMs =
      isOutermostLock && !methodLock.hasExplicitHoldAtLeast
        ? createHoldAtLeastResolver(handler)
        : undefined;
  }

  /** Returns the `LockRunner` for one call with `args` on `instance`. */
  bind(instance: object, args: unknown[], methodScope: LockScope | undefined): LockRunner {
    const request = requestContextStorage.getStore();
    // Not async, which saves a promise per call. The return type adapters catch its exceptions.
    return (callback, unsubscribeSignal) => {
      const locker = getInjectedLocker(instance);
      if (!locker) {
        throw new TypeError(
          `${this.#qualifiedName} cannot acquire its lock, because Nest has not initialized this instance. List the class in providers (not through new, useValue or useFactory), and call the method on the injected instance, after its constructor.`,
        );
      }
      const { key: keyOption } = this.#methodLock;
      const key = typeof keyOption === 'function' ? keyOption.apply(instance, args) : keyOption;
      let settings = methodScope ? { ...this.#settings, methodScope } : this.#settings;
      if (settings.waitMs > 0) {
        settings = { ...settings, signal: this.#createWaitSignal(request, unsubscribeSignal) };
      }
      const onConflict = (retryAfterMs: number): unknown =>
        this.#handleConflict(locker, instance, args, request, new LockConflict(key, retryAfterMs));
      return this.#isScheduled
        ? this.#runScheduledCall(locker, { key, settings, callback, onConflict })
        : locker.runWithLock(key, callback, settings, onConflict);
    };
  }

  async #runScheduledCall(
    locker: Locker,
    {
      key,
      settings: callSettings,
      callback,
      onConflict,
    }: Omit<CronCall<unknown>, 'methodName' | 'tick'>,
  ): Promise<unknown> {
    // Measured from the call, not the grant, so that latency cannot extend the hold past the next
    // tick.
    const calledAt = performance.now();
    const holdMs = Math.min((await this.#resolveHoldAtLeastMs?.()) ?? 0, callSettings.holdAtMostMs);
    const settings = { ...callSettings, schedule: { retainUntil: calledAt + holdMs } };
    if (!this.#shouldRunOncePerTick)
      return await locker.runWithLock(key, callback, settings, onConflict);
    const tick = tickStorage.getStore();
    return await locker.ticks.runCronCall({
      methodName: this.#qualifiedName,
      tick,
      key,
      settings,
      callback,
      onConflict,
    });
  }

  #createWaitSignal(
    request?: RequestContext,
    unsubscribeSignal?: AbortSignal,
  ): AbortSignal | undefined {
    // A client disconnect aborts only the wait of the request handler itself: a nested call may be
    // in the middle of an update.
    const context = this.#isRequestHandler(request) ? request?.executionContext : undefined;
    const disconnectSignal = context && createDisconnectSignal(context);
    const signals = [this.#settings.signal, unsubscribeSignal, disconnectSignal].filter(
      (signal) => !!signal,
    );
    return signals.length > 1 ? AbortSignal.any(signals) : signals[0];
  }

  #handleConflict(
    locker: Locker,
    instance: object,
    args: unknown[],
    request: RequestContext | undefined,
    conflict: LockConflict,
  ): unknown {
    const { onHeld = this.#isScheduled ? 'skip' : locker.defaultOnHeld } = this.#methodLock;
    if (typeof onHeld === 'function') return onHeld.apply(instance, args);
    if (onHeld === 'throw') throw new LockHeldError(conflict.key, conflict.retryAfterMs);

    const job = this.#isEventDriven ? undefined : args.find(isActiveJob);
    const action = job ? 'Delayed the job of' : 'Skipped';
    logger.warn(`${action} ${this.#qualifiedName}: the lock ${formatKey(conflict.key)} is held.`);
    if (job) return delayJob(job);
    // Throws instead of returning null, which another interceptor could map to a success or cache.
    if (this.#isRequestHandler(request))
      throw new LockHeldError(conflict.key, conflict.retryAfterMs);
    if (request) request.lastConflict = conflict;
    return null;
  }

  #isRequestHandler(request: RequestContext | undefined): boolean {
    return request?.handler === this.#handler;
  }
}
