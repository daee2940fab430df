import { IndexedSet, type IndexedSetItem } from '../../../common/indexed-set.ts';
import { LeaseVerifier, type VerifiableClaim } from './lease-verifier.ts';

export interface GrantedClaim extends VerifiableClaim {
  restoreGrant(): void;
}

export interface AddressableClaim extends IndexedSetItem {
  readonly messageKey: string;
  /** True while the registry finds it through its map. `setIndex` is unused then. */
  isIndexedByMessageKey: boolean;
}

/**
 * A store's claims that may be handed a lock, and those that are granted. A claim is in one of the
 * two sets at most, so they share its `setIndex`.
 */
export class ClaimRegistry<TQueuedClaim extends AddressableClaim> {
  private readonly grantedClaims = new IndexedSet<GrantedClaim>();
  private readonly verifier = new LeaseVerifier(this.grantedClaims.items);
  // Most claims are granted at their first attempt and receive no message, so the map is filled only
  // when a message arrives. That keeps its cost off a `wait` for a free lock.
  private readonly unindexedClaims = new IndexedSet<TQueuedClaim>();
  private readonly claimsByMessageKey = new Map<string, TQueuedClaim>();

  addGrantedClaim(claim: GrantedClaim): void {
    this.grantedClaims.add(claim);
    this.verifier.start();
  }

  deleteGrantedClaim(claim: GrantedClaim): void {
    this.grantedClaims.delete(claim);
  }

  restoreGrants(): void {
    for (const claim of this.grantedClaims.items.slice()) claim.restoreGrant();
  }

  addQueuedClaim(claim: TQueuedClaim): void {
    this.unindexedClaims.add(claim);
  }

  deleteQueuedClaim(claim: TQueuedClaim): void {
    if (claim.isIndexedByMessageKey) this.claimsByMessageKey.delete(claim.messageKey);
    else this.unindexedClaims.delete(claim);
  }

  findQueuedClaim(messageKey: string): TQueuedClaim | undefined {
    for (const claim of this.unindexedClaims.items.splice(0)) {
      claim.isIndexedByMessageKey = true;
      this.claimsByMessageKey.set(claim.messageKey, claim);
    }
    return this.claimsByMessageKey.get(messageKey);
  }

  close(): void {
    this.verifier.stop();
  }
}
