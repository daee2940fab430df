import { CompositeGrant } from '../../common/composite-grant.ts';
import type { FailureLog } from '../../common/failure-log.ts';
import type { Grant, GrantListener, ClaimRequest, LockStore } from '../../common/lock-store.ts';
import { getQuorumSize, waitForMajority, waitForMajorityOrTimeout } from './majority.ts';

/** The lowest ticket that a queue accepts, so that a restoration precedes every waiter. */
const FRONT_OF_QUEUE_TICKET = 1e14;

export interface QuorumContext {
  readonly id: string;
  readonly members: readonly LockStore[];
  readonly failureLog: FailureLog;
  /** Throws if two members report the same `run_id`. */
  validateDistinctServers(): void;
}

/** One grant per member of a quorum, valid while a majority of them is. */
export abstract class QuorumGrant implements Grant, GrantListener {
  ownerValue: string;
  fencingToken = 0;
  listener: GrantListener | undefined;
  protected isClosed = false;
  /** By member index. One that its server has not granted has a `validUntil` of 0. */
  protected grants: Grant[] = [];

  constructor(
    protected readonly quorum: QuorumContext,
    protected readonly request: ClaimRequest,
  ) {
    this.ownerValue = request.ownerValue;
  }

  /** The latest time until which a majority is valid. */
  get validUntil(): number {
    // Quadratic in the server count, but allocation-free: sorting costs a quorum about 5%.
    const quorumSize = getQuorumSize(this.grants.length);
    let latest = 0;
    for (const { validUntil } of this.grants) {
      const validCount = this.grants.reduce(
        (count, other) => count + Number(other.validUntil >= validUntil),
        0,
      );
      if (validCount >= quorumSize) latest = Math.max(latest, validUntil);
    }
    return latest;
  }

  /** Also restores the lock on each server that reports it missing. */
  renew(ttlMs: number, token: number): Promise<boolean> {
    const { failureLog } = this.quorum;
    this.fencingToken = token;
    const renewedGrants = [...this.grants];
    const responses = renewedGrants.map((grant) => grant.renew(ttlMs, token));
    let majorityResponse: Promise<unknown> | undefined;
    const restoreIfMissing = async (grant: Grant, index: number): Promise<void> => {
      if (await responses[index]) return;
      // Restored any sooner, the key could hide that it has been deleted from a majority.
      await (majorityResponse ??= waitForMajorityOrTimeout(responses, failureLog));
      if (this.isClosed || this.grants[index] !== grant) return;
      if (performance.now() < this.validUntil) this.restoreGrant(index, ttlMs);
    };
    // `waitForMajority` below reports the same failures.
    void Promise.allSettled(renewedGrants.map(restoreIfMissing));
    return waitForMajority(responses, failureLog);
  }

  release(retainMs: number): Promise<boolean> {
    this.isClosed = true;
    const responses = this.grants.map((grant) => grant.release(retainMs));
    const wait = this.fencingToken === 0 ? waitForMajorityOrTimeout : waitForMajority;
    return wait(responses, this.quorum.failureLog);
  }

  abandon(): void {
    this.isClosed = true;
    for (const grant of this.grants) {
      // Outside the majority it may still be queued, and would later acquire the key there.
      if (grant.validUntil === 0) this.runInBackground(grant.release(0));
      else grant.abandon();
    }
  }

  onValidityReduced(): void {
    this.listener?.onValidityReduced();
  }

  protected runInBackground(request: Promise<unknown>): void {
    request.catch((error: unknown) =>
      this.quorum.failureLog.warn('A server of the quorum failed', error),
    );
  }

  /** It enqueues, because waiters that cannot reach a majority keep acquiring the key on that server. */
  private restoreGrant(index: number, ttlMs: number): void {
    // Not released: that request could arrive late, and delete the restored key.
    this.grants[index]!.abandon();
    const claims = this.request.keys.map((key) =>
      this.quorum.members[index]!.createClaim({
        keys: [key],
        ownerValue: this.ownerValue,
        ttlMs,
        maxHolders: 1,
        shouldEnqueue: true,
        ticket: FRONT_OF_QUEUE_TICKET,
      }),
    );
    const grant = (this.grants[index] = new CompositeGrant(claims));
    grant.listener = this;
    for (const claim of claims)
      this.runInBackground(claim.tryAcquire().then(() => claim.waitForGrant()));
  }
}
