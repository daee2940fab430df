/** One key, or several that are locked together. */
export type LockKey = string | readonly string[];

/** Formats a key for a message or a log: quoted, with line breaks and control characters escaped. */
export function formatKey(key: LockKey): string {
  return JSON.stringify(key).replace(
    /[\u007f-\u009f\u2028\u2029]/g,
    (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** Returns the message of any thrown value. */
export function getErrorMessage(error: unknown): string {
  return Error.isError(error) ? error.message : String(error);
}

/** The base class of lock failures. Invalid arguments throw `TypeError` or `RangeError` instead. */
export class LockError extends Error {
  override name = 'LockError';
  /** The key, or list of keys, as the caller passed it. */
  readonly key: LockKey;

  constructor(key: LockKey, message: string, options?: ErrorOptions) {
    super(message, options);
    this.key = key;
  }
}

/** Another owner holds the lock. The callback did not run. */
export class LockHeldError extends LockError {
  override name = 'LockHeldError';
  /** The remaining TTL of the current lease. Its holder may release sooner, or renew. */
  readonly retryAfterMs: number;

  constructor(key: LockKey, retryAfterMs: number, detail?: string) {
    super(key, `The lock ${formatKey(key)} is held.${detail ? ` ${detail}` : ''}`);
    this.retryAfterMs = retryAfterMs;
  }
}

/** Redis was unreachable or rejected the request; see `cause`. The callback did not run. */
export class LockUnavailableError extends LockError {
  override name = 'LockUnavailableError';

  constructor(key: LockKey, cause: unknown) {
    const subject = key === '' ? 'Locks are' : `The lock ${formatKey(key)} is`;
    super(key, `${subject} unavailable: ${getErrorMessage(cause)}`, { cause });
  }
}

/** The lease ended before it was released, so another owner may have held the lock meanwhile. */
export class LockLostError extends LockError {
  override name = 'LockLostError';
  /** The callback's return value, if it completed. */
  result?: unknown;

  constructor(key: LockKey, reason: string, options?: ErrorOptions) {
    super(key, `The lock ${formatKey(key)} was lost: ${reason}.`, options);
  }
}

/** The `cause` of a `LockUnavailableError` after `app.close()`. */
export class StoreClosedError extends Error {
  constructor() {
    super('the app has closed.');
  }
}
