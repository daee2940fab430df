import type { LockKey } from '../common/errors.ts';
import type { ClaimRequest } from '../common/lock-store.ts';
import { type LockSettings, getMaxHolders } from './lock-options.ts';

// Every per-lock object is a class instance. After a burst, V8 may pretenure an object literal
// (always allocate it in the old generation), which costs a quarter of the throughput.

/**
 * `handle`: the caller releases the lease. `callback`: it lasts as long as a callback.
 * `nested-callback`: the same, from an async context that already holds one of the keys.
 */
export type CallForm = 'handle' | 'callback' | 'nested-callback';

/** The validated arguments of one lock call: its keys, effective TTL, settings and call form. */
export class LockRequest {
  constructor(
    /** As passed by the caller. */
    readonly key: LockKey,
    /** Distinct and sorted. */
    readonly keys: readonly string[],
    readonly ttlMs: number,
    readonly settings: LockSettings,
    readonly form: CallForm,
  ) {}

  /** Returns the same request for a subset of its keys. */
  withKeys(keys: readonly string[], settings = this.settings): LockRequest {
    return new LockRequest(this.key, keys, this.ttlMs, settings, this.form);
  }
}

/** The `ClaimRequest` that is passed to a store for some or all keys of a `LockRequest`. */
export class DefaultClaimRequest implements ClaimRequest {
  readonly ttlMs: number;
  readonly maxHolders: number;

  constructor(
    request: LockRequest,
    readonly keys: readonly string[],
    readonly ownerValue: string,
    readonly shouldEnqueue: boolean,
  ) {
    this.ttlMs = request.ttlMs;
    this.maxHolders = getMaxHolders(request.settings);
  }
}

/** The result of an acquisition that found the lock held by another owner. */
export class LockConflict {
  constructor(
    readonly key: LockKey,
    /** The remaining TTL of the conflicting lease. */
    readonly retryAfterMs: number,
  ) {}
}
