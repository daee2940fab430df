/** `'write'` excludes every other holder. `'read'` shares with other readers and excludes writers. */
export type LockMode = 'write' | 'read';

/**
 * The storage contract for locks. Every store applies one admission rule, atomically per key:
 *
 * - a free key admits any request;
 * - readers admit readers, and semaphore holders admit others while no holder's limit is exceeded;
 * - no request overtakes a queued one.
 *
 * A method whose result is unknown rejects.
 */
export interface LockStore {
  /** The prefix of the owner values of this store's claims. */
  readonly id: string;
  /** Performs no I/O. Throws if the store does not support the requested lock type. */
  createClaim(request: ClaimRequest): Claim;
  inspect(key: string): Promise<LockInfo | null>;
  forceRelease(key: string): Promise<ForceReleaseStatus>;
  /** Resolves if a lock can be acquired now. */
  ping(): Promise<void>;
  close(): void;
}

export interface ClaimRequest {
  /** Distinct and sorted. Exactly one if `shouldEnqueue` is true. */
  readonly keys: readonly string[];
  readonly ownerValue: string;
  readonly ttlMs: number;
  /** 1 for an exclusive lock, the permit count for a semaphore, `Infinity` for a read lock. */
  readonly maxHolders: number;
  /** Whether `tryAcquire()` enqueues the claim on a conflict. */
  readonly shouldEnqueue: boolean;
  /** The queue position, in microseconds since the Unix epoch. Default: the tail of the queue. */
  readonly ticket?: number;
}

/** `'cross-slot'`: the keys cannot be acquired atomically, and none was acquired. */
export type AcquireStatus = 'granted' | 'held' | 'cross-slot';

/** `'external'`: this library did not write the key, so it was not deleted. */
export type ForceReleaseStatus = 'released' | 'free' | 'external';

/** The lifecycle of one request in a store: acquired or queued, then renewed, then released. */
export interface Claim {
  readonly ownerValue: string;
  /** 0 until granted. */
  readonly fencingToken: number;
  /** The `performance.now()` before which the grant cannot expire. 0 if there is no grant. */
  readonly validUntil: number;
  /** After a conflict, the remaining TTL of the conflicting lease. */
  readonly retryAfterMs: number;
  listener: GrantListener | undefined;

  /** One attempt, for all the keys or none. After a rejection, call `release()`. */
  tryAcquire(): Promise<AcquireStatus>;
  /** Resolves when a queued claim is granted. Survives outages; `release()` leaves it pending. */
  waitForGrant(): Promise<void>;
  /**
   * Ends the wait of a queued claim with a final attempt from its queue position. `'held'` means
   * that the store had another holder, and has dequeued the claim. Ignore `waitForGrant()` afterwards.
   */
  tryAcquireOrDequeue(): Promise<AcquireStatus>;
  /**
   * Extends the grant to at least `ttlMs` from now, which may be 0, and makes later tokens exceed
   * `minFencingToken`. Resolves to false if the grant no longer exists.
   */
  renew(ttlMs: number, minFencingToken: number): Promise<boolean>;
  /**
   * Dequeues the claim, and ends its grant `retainMs` from now. Resolves to whether it was still held.
   * On a claim that was never attempted, this releases the existing grant of `ownerValue`.
   */
  release(retainMs: number): Promise<boolean>;
  /** Stops tracking the claim without any I/O. Its grant expires in the store. */
  abandon(): void;
}

export interface GrantListener {
  /** `validUntil` has decreased, because the store found a key missing. */
  onValidityReduced(): void;
}

/** A claim that has been granted. */
export type Grant = Omit<
  Claim,
  'tryAcquire' | 'waitForGrant' | 'tryAcquireOrDequeue' | 'retryAfterMs'
>;

/** One holder of a lock. */
export interface LockHolder {
  /** The owner value, which names the host and the process, or `'external'` for any other value. */
  owner: string;
  /** `Infinity` for a key that another program wrote without an expiry. */
  remainingMs: number;
}

/** The holders of a lock, and its waiter count. */
export interface LockInfo {
  mode: LockMode;
  holders: LockHolder[];
  waiting: number;
}

/**
 * Returns the time until which a grant is valid. Measured from `sentAt`, not from the reply: the store
 * started the TTL at some point in between. The margin covers 1% clock drift and a late timer.
 */
export function computeValidUntil(sentAt: number, ttlMs: number): number {
  return sentAt + ttlMs - ttlMs / 100 - Math.min(ttlMs / 10, 50);
}
