import type { Duration } from '../common/duration.ts';
import { type LockKey, LockLostError } from '../common/errors.ts';
import { ActiveLease } from './active-lease.ts';
import type { HeldLease } from './held-lease.ts';
import type { LockRequest } from './lock-request.ts';
import type { RetainedLease } from './lock-scope.ts';

/**
 * The lease that a call inside a lock scope receives: a composite of the `RetainedLease`s on its
 * keys. Releasing it drops its references to them, and unlocks the scope's mutex for the next call.
 */
export class ScopedLease extends ActiveLease {
  private combinedSignal: AbortSignal | undefined;

  constructor(
    readonly request: LockRequest,
    private readonly retainedLeases: readonly RetainedLease[],
    private readonly unlockMutex: () => void,
  ) {
    super();
  }

  get key(): LockKey {
    return this.request.key;
  }

  get value(): string {
    return this.leases.at(-1)!.value;
  }

  get fencingToken(): number {
    return Math.max(...this.leases.map(({ fencingToken }) => fencingToken));
  }

  get signal(): AbortSignal {
    // Read each time, since that also detects an expiry.
    const signals = this.leases.map(({ signal }) => signal);
    return (this.combinedSignal ??= signals.length === 1 ? signals[0]! : AbortSignal.any(signals));
  }

  get held(): boolean {
    return this.leases.every(({ held }) => held) && !this.wasReleased;
  }

  get lossError(): LockLostError | undefined {
    return this.leases.find(({ lossError }) => lossError)?.lossError;
  }

  async extend(ttl?: Duration): Promise<void> {
    if (this.wasReleased)
      throw this.lossError ?? new LockLostError(this.key, 'it was already released');
    await Promise.all(this.leases.map((lease) => lease.extend(ttl)));
  }

  async release(): Promise<boolean> {
    if (this.wasReleased) return false;
    this.wasReleased = true;
    const results = await Promise.all(this.retainedLeases.map((retained) => retained.release()));
    this.unlockMutex();
    return results.every(Boolean);
  }

  override markIndefinite(): void {
    for (const lease of this.leases) lease.markIndefinite();
  }

  abort(reason: LockLostError): void {
    for (const lease of this.leases) lease.abort(reason);
  }

  createLossError(): LockLostError {
    return this.leases.find(({ lossError }) => lossError)!.createLossError();
  }

  private get leases(): HeldLease[] {
    return this.retainedLeases.map(({ lease }) => lease);
  }
}
