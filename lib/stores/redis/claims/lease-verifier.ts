import { AsyncLocalStorage } from 'node:async_hooks';
import type { IndexedSetItem } from '../../../common/indexed-set.ts';

const VERIFY_INTERVAL_MS = 500;
/** Bounds the cost. With more leases than this, each is verified less often. */
const MAX_LEASES_PER_INTERVAL = 1000;

export interface VerifiableClaim extends IndexedSetItem {
  verifyGrant(): void;
}

/**
 * Verifies granted claims in rotation, so that a holder learns of a deleted key long before its next
 * renewal. Each read also keeps the key recent for LRU and LFU eviction.
 */
export class LeaseVerifier {
  private readonly runInRootContext = AsyncLocalStorage.snapshot();
  private timer: NodeJS.Timeout | undefined;
  private nextIndex = 0;

  /** `claims` is a live array. The verifier stops when it finds that empty. */
  constructor(private readonly claims: readonly VerifiableClaim[]) {}

  start(): void {
    this.timer ??= this.runInRootContext(() =>
      setInterval(() => this.verifyNextClaims(), VERIFY_INTERVAL_MS).unref(),
    );
  }

  stop(): void {
    clearInterval(this.timer);
    this.timer = undefined;
  }

  private verifyNextClaims(): void {
    const { claims } = this;
    if (claims.length === 0) return this.stop();
    for (let count = Math.min(claims.length, MAX_LEASES_PER_INTERVAL); count > 0; count--) {
      this.nextIndex = (this.nextIndex + 1) % claims.length;
      claims[this.nextIndex]!.verifyGrant();
    }
  }
}
