import { inspect } from 'node:util';
import { type Duration, parseDuration, parseTtl } from '../common/duration.ts';
import type { LockMode } from '../common/lock-store.ts';
import type { Lease } from './lease.ts';
import type { LockScope } from './lock-scope.ts';

/** Options for acquiring and holding one lock. */
export interface LockOptions {
  /** How long the lock outlives a crashed holder. Default: the module's `ttl` (`getLock`: 300 s). */
  ttl?: Duration;
  /** Whether to renew the lease while it is held. Default: true (`getLock`: false). */
  renew?: boolean;
  /** The timeout for waiting in the lock's FIFO queue. Default: 0. May be `Infinity`. */
  wait?: Duration;
  /** Cancels the wait; the call rejects with the signal's reason. */
  signal?: AbortSignal;
  /**
   * The minimum hold time from acquisition. An earlier release leaves the key locked until then.
   */
  holdAtLeast?: Duration;
  /** The maximum hold time from acquisition. Renewal then stops, and the lease is lost. */
  holdAtMost?: Duration;
  /** Default: `'write'`. */
  mode?: LockMode;
  /** Makes the lock a semaphore with at most this many holders. Default: 1. */
  permits?: number;
  /**
   * The behavior of a call whose async context already holds the key. `true` shares that lease,
   * and `false` contends like any other caller. If not set, the call queues for a finite `wait`,
   * and otherwise rejects with `LockError`.
   */
  reentrant?: boolean;
  /** Whether a lock scope or a transaction keeps the lock until it ends. Default: true. */
  deferRelease?: boolean;
}

/** The additional lock settings of a `@Cron` or `@Interval` method. */
export interface ScheduleSettings {
  /** The key stays locked until this `performance.now()` time, even after an earlier release. */
  readonly retainUntil: number;
  /** Awaited after a successful release. It must not reject. */
  readonly onReleased?: (lease: Lease) => Promise<void>;
}

/** Validated `LockOptions` with defaults applied, and durations in milliseconds. */
export interface LockSettings {
  /** Undefined stands for the module's ttl, which a decorator does not know yet. */
  readonly ttlMs: number | undefined;
  readonly renew: boolean;
  readonly waitMs: number;
  readonly signal: AbortSignal | undefined;
  readonly holdAtLeastMs: number;
  readonly holdAtMostMs: number;
  readonly mode: LockMode;
  readonly permits: number;
  readonly reentrant: boolean | undefined;
  readonly deferRelease: boolean;
  /** Retains a decorated method's own lock while the decorators above it run. */
  readonly methodScope: LockScope | undefined;
  readonly schedule: ScheduleSettings | undefined;
}

export const DEFAULT_SETTINGS: LockSettings = {
  ttlMs: undefined,
  renew: true,
  waitMs: 0,
  signal: undefined,
  holdAtLeastMs: 0,
  holdAtMostMs: Infinity,
  mode: 'write',
  permits: 1,
  reentrant: undefined,
  deferRelease: true,
  methodScope: undefined,
  schedule: undefined,
};

export const LOCK_OPTION_NAMES: ReadonlySet<string> = new Set<keyof LockOptions>([
  'ttl',
  'renew',
  'wait',
  'signal',
  'holdAtLeast',
  'holdAtMost',
  'mode',
  'permits',
  'reentrant',
  'deferRelease',
]);

/** Validates `options`, and applies `defaults`. */
export function parseLockOptions(
  options: LockOptions | undefined,
  defaults: LockSettings = DEFAULT_SETTINGS,
): LockSettings {
  if (options === undefined) return defaults;
  validateOptionNames(options, LOCK_OPTION_NAMES);
  const { ttl, wait, holdAtLeast, holdAtMost } = options;
  const reentrant = options.reentrant ?? defaults.reentrant;
  const settings: LockSettings = {
    ttlMs: ttl === undefined ? defaults.ttlMs : parseTtl('ttl', ttl),
    renew: parseBoolean('renew', options.renew ?? defaults.renew),
    waitMs: wait === undefined ? defaults.waitMs : parseDuration('wait', wait),
    signal: options.signal,
    holdAtLeastMs: holdAtLeast === undefined ? 0 : parseDuration('holdAtLeast', holdAtLeast),
    holdAtMostMs: holdAtMost === undefined ? Infinity : parseDuration('holdAtMost', holdAtMost),
    mode: options.mode ?? defaults.mode,
    permits: options.permits ?? defaults.permits,
    reentrant: reentrant === undefined ? undefined : parseBoolean('reentrant', reentrant),
    deferRelease: parseBoolean('deferRelease', options.deferRelease ?? defaults.deferRelease),
    methodScope: undefined,
    schedule: undefined,
  };
  validateSettings(settings);
  return settings;
}

function validateSettings(settings: LockSettings): void {
  const { signal, mode, permits, holdAtLeastMs, holdAtMostMs } = settings;
  if (signal !== undefined && !(signal instanceof AbortSignal)) {
    throw new TypeError("signal: this is not an AbortSignal. Pass an AbortController's signal.");
  }
  if (mode !== 'write' && mode !== 'read') {
    throw new TypeError(`mode: ${inspect(mode)} is not a mode. Write 'write' or 'read'.`);
  }
  if (!Number.isSafeInteger(permits) || permits < 1) {
    throw new RangeError(
      `permits: ${inspect(permits)} is not a positive integer. Write an integer of 1 or more.`,
    );
  }
  if (mode === 'read' && permits !== 1) {
    throw new RangeError(
      "permits: a read lock admits every reader. Remove permits or mode: 'read'.",
    );
  }
  if (holdAtLeastMs === Infinity) {
    throw new RangeError(
      "holdAtLeast: Infinity would never free the key. Write a duration like '30s'.",
    );
  }
  if (holdAtMostMs === 0 || holdAtMostMs < holdAtLeastMs) {
    throw new RangeError(
      'holdAtMost: write a duration above zero, and no shorter than holdAtLeast.',
    );
  }
}

/**
 * Returns the maximum number of concurrent holders that `settings` allows, including the caller.
 */
export function getMaxHolders(settings: LockSettings): number {
  return settings.mode === 'read' ? Infinity : settings.permits;
}

/** Throws unless `options` is an object with only `knownNames`, so that no typo is ignored. */
export function validateOptionNames(options: unknown, knownNames: ReadonlySet<string>): void {
  validateOptionsType(options);
  for (const name in options) {
    if (!knownNames.has(name)) {
      throw new TypeError(
        `${name}: there is no such option. Write one of: ${[...knownNames].join(', ')}.`,
      );
    }
  }
}

export function validateOptionsType(options: unknown): asserts options is object {
  if (typeof options === 'object' && options !== null) return;
  // A string is not shown: as the module's options, it may be a URL with a password.
  const description = typeof options === 'string' ? 'a string' : inspect(options);
  throw new TypeError(
    `options: ${description} is not an object. Pass an object such as { ttl: '30s' }.`,
  );
}

function parseBoolean(name: string, value: unknown): boolean {
  if (typeof value === 'boolean') return value;
  throw new TypeError(`${name}: ${inspect(value)} is not a boolean. Write true or false.`);
}
