import type { Claim, ClaimRequest, AcquireStatus } from '../../common/lock-store.ts';
import { createOwnerValue } from '../../common/owner-value.ts';
import { getQuorumSize, waitForMajority, waitForMajorityOrTimeout } from './majority.ts';
import { type QuorumContext, QuorumGrant } from './quorum-grant.ts';

/** The minimum time for which a waiter holds a minority of the grants before it releases them. */
const SPLIT_VOTE_TIMEOUT_MS = 50;
const CONFIRMED = Promise.resolve(true);

let lastTicket = 0;

/**
 * Redlock: the same claim on every server, held while a majority of them are.
 *
 * A waiter enqueues on all of them with one ticket, so that their queues have the same order. After
 * a split vote, each waiter releases its grants after a random delay, and enqueues again.
 */
export class QuorumClaim extends QuorumGrant implements Claim {
  private claims: Claim[] = [];
  private readonly ticket: number | undefined;
  private isWaiting = true;
  private splitTimer: NodeJS.Timeout | undefined;

  constructor(quorum: QuorumContext, request: ClaimRequest) {
    super(quorum, request);
    if (request.shouldEnqueue)
      this.ticket = lastTicket = Math.max(lastTicket + 1, Date.now() * 1000);
    this.createMemberClaims();
  }

  get retryAfterMs(): number {
    return Math.max(...this.claims.map((claim) => claim.retryAfterMs));
  }

  tryAcquire(): Promise<AcquireStatus> {
    const responses = this.claims.map((claim) => claim.tryAcquire());
    return this.resolveAttempt(responses, 0, !this.request.shouldEnqueue);
  }

  tryAcquireOrDequeue(): Promise<AcquireStatus> {
    this.stopWaiting();
    const responses = this.claims.map((claim) => claim.tryAcquireOrDequeue());
    return this.resolveAttempt(responses, this.request.ttlMs, true);
  }

  async waitForGrant(): Promise<void> {
    while (this.isWaiting) {
      // The earliest grant may be close to expiry, so all are renewed.
      if (
        (await this.waitForMajorityGrant()) &&
        (await this.propagateFencingToken(this.request.ttlMs).catch(() => false))
      )
        return;
      if (!this.isWaiting) break;
      // With a new owner value, so that no late release from this round can undo a grant of the next.
      for (const claim of this.claims) this.runInBackground(claim.release(0));
      this.ownerValue = createOwnerValue(this.quorum.id, 1);
      this.createMemberClaims();
      const responses = this.claims.map((claim) => claim.tryAcquire());
      for (const response of responses) this.runInBackground(response);
      await Promise.any(responses).catch(() => {});
    }
    return new Promise(() => {});
  }

  override release(retainMs: number): Promise<boolean> {
    this.stopWaiting();
    return super.release(retainMs);
  }

  private stopWaiting(): void {
    this.isWaiting = false;
    clearTimeout(this.splitTimer);
  }

  /** `renewalMs` is for `propagateFencingToken`. A failed final attempt releases its minority of grants. */
  private async resolveAttempt(
    responses: Promise<AcquireStatus>[],
    renewalMs: number,
    isFinalAttempt: boolean,
  ): Promise<AcquireStatus> {
    let conflict: AcquireStatus = 'held';
    const isGrant = (status: AcquireStatus): boolean => {
      if (status === 'cross-slot') conflict = status;
      return status === 'granted';
    };
    const grantResponses = responses.map((response) => response.then(isGrant));
    const isGranted = await waitForMajorityOrTimeout(grantResponses, this.quorum.failureLog);
    this.quorum.validateDistinctServers();
    if (isGranted) {
      if (await this.propagateFencingToken(renewalMs)) return 'granted';
      throw new Error('the grant was lost before its fencing token reached a majority.');
    }
    // `release` logs each server's failure.
    if (isFinalAttempt) this.release(0).catch(() => {});
    return conflict;
  }

  private createMemberClaims(): void {
    const { ownerValue, ticket } = this;
    const request = this.request.shouldEnqueue
      ? { ...this.request, ownerValue, ticket }
      : this.request;
    this.fencingToken = 0;
    this.grants = this.claims = this.quorum.members.map((member) => {
      const claim = member.createClaim(request);
      claim.listener = this;
      return claim;
    });
  }

  /** True once a majority is granted; false if the split-vote timeout elapses first. */
  private waitForMajorityGrant(): Promise<boolean> {
    const { claims } = this;
    const { promise, resolve, reject } = Promise.withResolvers<boolean>();
    let grantCount = 0;
    const onGrant = (): void => {
      if (claims !== this.claims || !this.isWaiting) return;
      if (++grantCount === 1)
        this.splitTimer = setTimeout(
          resolve,
          SPLIT_VOTE_TIMEOUT_MS * (1 + 2 * Math.random()),
          false,
        );
      if (grantCount < getQuorumSize(claims.length)) return;
      clearTimeout(this.splitTimer);
      resolve(true);
    };
    for (const claim of claims) claim.waitForGrant().then(onGrant, reject);
    return promise;
  }

  /**
   * Writes the greatest token to a majority, so that the next majority, which overlaps, exceeds it.
   * A `ttlMs` of 0 does not change the keys' expiries.
   */
  private propagateFencingToken(ttlMs: number): Promise<boolean> {
    const token = this.claims.reduce(
      (greatest, claim) => Math.max(greatest, claim.fencingToken),
      0,
    );
    this.fencingToken = token;
    // The server that granted it has it already.
    const responses = this.claims.map((claim) =>
      claim.fencingToken === token && ttlMs === 0 ? CONFIRMED : claim.renew(ttlMs, token),
    );
    return waitForMajority(responses, this.quorum.failureLog);
  }
}
