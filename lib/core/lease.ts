import type { Duration } from '../common/duration.ts';
import type { LockKey } from '../common/errors.ts';

// A class, not an interface, so that a plain import works in a decorated method's signature.
/** A time-limited hold on a lock. It is valid from acquisition until it is released or lost. */
export abstract class Lease {
  /** The key, or list of keys, as passed by the caller. */
  abstract readonly key: LockKey;
  /** The owner value, unique to this acquisition. */
  abstract readonly value: string;
  /**
   * Greater than the token of every earlier acquisition of the key. Store it with each write,
   * and reject writes with a smaller token, to fence off a holder that was paused past its expiry.
   */
  abstract readonly fencingToken: number;
  /** Aborts with `LockLostError` before the key can expire and be granted to another owner. */
  abstract readonly signal: AbortSignal;
  /**
   * Whether the lease is valid now. Reads the clock, so a blocked event loop cannot make it stale.
   */
  abstract readonly held: boolean;
  /**
   * Makes the lease last at least `ttl` from now (default: its own ttl), within `holdAtMost`.
   * Rejects with `LockLostError` or `LockUnavailableError`.
   */
  abstract extend(ttl?: Duration): Promise<void>;
  /**
   * True if this call released the lock. False if it was already released, and, with a warning,
   * if it was lost or Redis did not reply. Never rejects.
   */
  abstract release(): Promise<boolean>;
  /**
   * Releases at the end of an `await using` block. Rejects with `LockLostError` if the lease was
   * lost, unless `release()` was called and has reported that.
   */
  abstract [Symbol.asyncDispose](): Promise<void>;
}
