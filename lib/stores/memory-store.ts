import {
  type Claim,
  type ForceReleaseStatus,
  type GrantListener,
  type LockInfo,
  type ClaimRequest,
  type LockStore,
  type AcquireStatus,
  computeValidUntil,
} from '../common/lock-store.ts';
import { createStoreId } from '../common/owner-value.ts';
import { type TimerBucket, TimerScheduler, type TimerTask } from '../common/timer-scheduler.ts';

/**
 * Keeps locks in this process, for tests and local runs: `forRoot({ store: new MemoryLockStore() })`.
 * Apps that share an instance exclude each other. It follows fake timers.
 */
export class MemoryLockStore implements LockStore {
  readonly id = createStoreId();
  readonly #table = new LockTable();

  createClaim(request: ClaimRequest): Claim {
    return new MemoryClaim(this.#table, request);
  }

  async inspect(key: string): Promise<LockInfo | null> {
    return this.#table.updateEntries([key], ([entry]) => entry!.toLockInfo());
  }

  async forceRelease(key: string): Promise<ForceReleaseStatus> {
    return this.#table.updateEntries([key], ([entry]) => {
      const status = entry!.holders.size > 0 ? 'released' : 'free';
      for (const { claim } of entry!.holders.values()) claim.revokeGrant();
      entry!.holders.clear();
      return status;
    });
  }

  async ping(): Promise<void> {}

  /** Other apps may still be using it. */
  close(): void {}
}

/** The entries of all locked keys, and the fencing token counter. */
class LockTable {
  /** A lock that is left to expire must not keep a test process alive. */
  readonly scheduler = new TimerScheduler({ keepsProcessAlive: false });
  readonly entries = new Map<string, LockEntry>();
  lastToken = 0;

  /** Applies `change` to up-to-date entries, and then grants them to their waiters. */
  updateEntries<T>(keys: readonly string[], change: (entries: LockEntry[]) => T): T {
    const entries = keys.map((key) => this.entries.get(key) ?? new LockEntry(this, key));
    for (const entry of entries) entry.updateState();
    const result = change(entries);
    for (const entry of entries) entry.updateState();
    return result;
  }
}

/** The holders and the FIFO wait queue of one key. */
class LockEntry implements TimerTask {
  bucket: TimerBucket | undefined;
  setIndex = 0;
  readonly holders = new Map<
    string,
    { claim: MemoryClaim; maxHolders: number; expiresAt: number }
  >();
  readonly queue = new Set<MemoryClaim>();

  constructor(
    private readonly table: LockTable,
    private readonly key: string,
  ) {}

  canAcquire(maxHolders: number): boolean {
    return this.holders
      .values()
      .every(
        (holder) =>
          (holder.maxHolders === Infinity) === (maxHolders === Infinity) &&
          this.holders.size < Math.min(holder.maxHolders, maxHolders),
      );
  }

  toLockInfo(): LockInfo | null {
    const [first] = this.holders.values();
    if (!first) return null;
    const now = performance.now();
    return {
      mode: first.maxHolders === Infinity ? 'read' : 'write',
      holders: Array.from(this.holders, ([owner, { expiresAt }]) => ({
        owner,
        remainingMs: Math.ceil(expiresAt - now),
      })),
      waiting: this.queue.size,
    };
  }

  get nextExpiry(): number {
    return this.holders
      .values()
      .reduce((earliest, holder) => Math.min(earliest, holder.expiresAt), Infinity);
  }

  onTimer(): void {
    this.updateState();
  }

  /** Removes expired holders and grants to waiters. An entry with no holder leaves the table. */
  updateState(): void {
    const now = performance.now();
    for (const [value, holder] of this.holders) {
      if (holder.expiresAt <= now) this.holders.delete(value);
    }
    for (const claim of this.queue) {
      if (!this.canAcquire(claim.request.maxHolders)) break;
      this.queue.delete(claim);
      claim.grant([this]);
    }
    const { scheduler, entries } = this.table;
    if (this.holders.size === 0) {
      scheduler.cancelTask(this);
      entries.delete(this.key);
    } else {
      scheduler.scheduleTask(this, this.nextExpiry, now);
      entries.set(this.key, this);
    }
  }
}

/** A claim on a `LockTable`. Each operation is synchronous, and therefore atomic. */
class MemoryClaim implements Claim {
  readonly ownerValue: string;
  fencingToken = 0;
  validUntil = 0;
  retryAfterMs = 0;
  listener: GrantListener | undefined;
  private readonly granted = Promise.withResolvers<void>();

  constructor(
    private readonly table: LockTable,
    readonly request: ClaimRequest,
  ) {
    this.ownerValue = request.ownerValue;
  }

  async tryAcquire(): Promise<AcquireStatus> {
    const { keys, maxHolders, shouldEnqueue } = this.request;
    return this.table.updateEntries(keys, (entries) => {
      const conflictingEntry = entries.find(
        (entry) => entry.queue.size > 0 || !entry.canAcquire(maxHolders),
      );
      if (!conflictingEntry) {
        this.grant(entries);
        return 'granted';
      }
      this.retryAfterMs = Math.ceil(conflictingEntry.nextExpiry - performance.now());
      if (shouldEnqueue) conflictingEntry.queue.add(this);
      return 'held';
    });
  }

  waitForGrant(): Promise<void> {
    return this.granted.promise;
  }

  async tryAcquireOrDequeue(): Promise<AcquireStatus> {
    return this.table.updateEntries(this.request.keys, ([entry]) => {
      if (!entry!.queue.delete(this)) return 'granted';
      this.retryAfterMs = Math.ceil(entry!.nextExpiry - performance.now());
      return 'held';
    });
  }

  revokeGrant(): void {
    this.validUntil = 0;
    // Deferred, because the listener runs user code and the table is being updated.
    void Promise.resolve().then(() => this.listener?.onValidityReduced());
  }

  grant(entries: readonly LockEntry[]): void {
    const { maxHolders, ttlMs } = this.request;
    const now = performance.now();
    for (const entry of entries)
      entry.holders.set(this.ownerValue, { claim: this, maxHolders, expiresAt: now + ttlMs });
    this.fencingToken = ++this.table.lastToken;
    this.validUntil = computeValidUntil(now, ttlMs);
    this.granted.resolve();
  }

  async renew(ttlMs: number): Promise<boolean> {
    const now = performance.now();
    const isHeld = this.setExpiry((expiresAt) => Math.max(expiresAt, now + ttlMs));
    if (isHeld) this.validUntil = Math.max(this.validUntil, computeValidUntil(now, ttlMs));
    return isHeld;
  }

  async release(retainMs: number): Promise<boolean> {
    for (const key of this.request.keys) {
      const entry = this.table.entries.get(key);
      entry?.queue.delete(this);
      const owner = entry?.holders.get(this.ownerValue)?.claim;
      if (owner !== this) owner?.revokeGrant();
    }
    return this.setExpiry(() => performance.now() + retainMs);
  }

  abandon(): void {}

  private setExpiry(computeExpiry: (current: number) => number): boolean {
    return this.table.updateEntries(this.request.keys, (entries) => {
      const holders = entries.flatMap((entry) => entry.holders.get(this.ownerValue) ?? []);
      for (const holder of holders) holder.expiresAt = computeExpiry(holder.expiresAt);
      return holders.length === entries.length;
    });
  }
}
