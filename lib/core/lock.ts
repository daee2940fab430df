import { inspect } from 'node:util';
import { type Duration, parseTtl } from '../common/duration.ts';
import type { LockKey } from '../common/errors.ts';
import type { Lease } from './lease.ts';
import { parseKeys } from './lock-key.ts';
import {
  DEFAULT_SETTINGS,
  type LockOptions,
  type LockSettings,
  parseLockOptions,
  getMaxHolders,
} from './lock-options.ts';
import { LockConflict } from './lock-request.ts';
import type { Locker } from './locker.ts';

const DEFAULT_TTL_MS = 300_000;
const GET_LOCK_SETTINGS: LockSettings = {
  ...DEFAULT_SETTINGS,
  ttlMs: DEFAULT_TTL_MS,
  renew: false,
};

/**
 * A lock with explicit `lock(seconds)` and `unlock()` calls, and no renewal by default.
 * `LockService.getLock(key)` creates one.
 */
export class Lock {
  /** The key as passed to `getLock`. In Redis, it is prefixed with the module's `keyPrefix`. */
  readonly key: LockKey;
  readonly #keys: string[];
  readonly #locker: Locker;
  #value: string | undefined;
  #lease: Lease | undefined;
  /** True while `#value` is an owner value that was passed in, so there is no local lease. */
  #hasExternalValue: boolean;

  constructor(locker: Locker, key: LockKey, value?: string) {
    this.#keys = parseKeys(key);
    if (value !== undefined && (typeof value !== 'string' || !value.isWellFormed() || !value)) {
      throw new TypeError(
        `value: ${inspect(value)} is not an owner value. Pass the value of the lock that was acquired.`,
      );
    }
    this.key = key;
    this.#locker = locker;
    this.#value = value;
    this.#hasExternalValue = value !== undefined;
  }

  /** The owner value of the last successful `lock()`, or the one that was passed to `getLock`. */
  get value(): string | undefined {
    return this.#value;
  }

  /**
   * Makes one attempt to acquire the lock for `expireSeconds` (missing, zero or negative: 300),
   * without renewal. Pass `LockOptions` to wait or renew. Resolves to false if the lock is held,
   * even by this object, and rejects during an outage.
   */
  async lock(expireSecondsOrOptions?: Duration | LockOptions | null): Promise<boolean> {
    const hasOptions = isLockOptions(expireSecondsOrOptions);
    const settings = hasOptions
      ? parseLockOptions(expireSecondsOrOptions, GET_LOCK_SETTINGS)
      : GET_LOCK_SETTINGS;
    // Passed separately, so that `lock(seconds)` allocates no settings object.
    const ttlMs = hasOptions ? settings.ttlMs : parseExpireSeconds(expireSecondsOrOptions);
    const lease = await this.#locker.acquire(this.key, settings, this.#keys, ttlMs);
    if (lease instanceof LockConflict) return false;
    // A shared lock could be granted to this object twice, but `unlock()` releases only one lease.
    if (this.#lease?.held && getMaxHolders(settings) > 1) {
      await lease.release();
      return false;
    }
    this.#lease = lease;
    this.#value = lease.value;
    this.#hasExternalValue = false;
    return true;
  }

  /**
   * True if this call released the lock. False if it was never held or already released, and, with
   * a warning, if it had expired or Redis did not reply. It never deletes another owner's lock.
   */
  unlock(): Promise<boolean> {
    if (!this.#hasExternalValue) return this.#lease?.release() ?? Promise.resolve(false);
    this.#hasExternalValue = false;
    return this.#locker.releaseExternalLock(this.key, this.#value!);
  }
}

/** A `Temporal.Duration` is also an object, and is identified by its `total` method. */
function isLockOptions(
  argument: Duration | LockOptions | null | undefined,
): argument is LockOptions {
  return typeof argument === 'object' && argument !== null && !('total' in argument);
}

function parseExpireSeconds(expireSeconds: Duration | null | undefined): number {
  if (expireSeconds === undefined || expireSeconds === null) return DEFAULT_TTL_MS;
  if (typeof expireSeconds !== 'object' && Number(expireSeconds) <= 0) return DEFAULT_TTL_MS;
  return parseTtl('expireSeconds', expireSeconds, Infinity);
}
