import type { AcquireStatus, ClaimRequest } from '../../../common/lock-store.ts';
import { formatMessageKey, type Handoff } from '../protocol/handoff-message.ts';
import { isFinalAttemptOpcode, Opcode } from '../protocol/opcodes.ts';
import type { Operation } from '../protocol/operation.ts';
import type { ConflictReply } from '../protocol/replies.ts';
import type { RedisNode } from '../topology/redis-node.ts';
import type { Topology } from '../topology/topology.ts';
import type { AddressableClaim, ClaimRegistry } from './claim-registry.ts';
import { type ClaimContext, type ClaimState, RedisClaim } from './redis-claim.ts';
import type { PollableWaiter, PollResult, WaiterPoller } from './waiter-poller.ts';

/** An older message is confirmed first, which also restarts the TTL. */
const MAX_HANDOFF_AGE_MS = 250;

export interface QueuedClaimContext extends ClaimContext {
  readonly registry: ClaimRegistry<QueuedClaim>;
  readonly poller: WaiterPoller;
  readonly topology: Topology;
}

/**
 * A claim on one key that, after a conflict, queues in Redis until the lock is handed to it. Replies
 * and messages arrive on different connections, and so in either order. While it is `pending`:
 *
 * | Event                                       | Action                                   |
 * | ------------------------------------------- | ---------------------------------------- |
 * | A reply with a token                        | `granted`                                |
 * | A conflict                                  | Keep its ticket, and poll                |
 * | A recent handoff of the full TTL            | `granted`                                |
 * | Any other handoff, once it has a ticket     | Poll, which confirms the handoff         |
 * | Any other handoff, before it has its ticket | Poll once the ticket has arrived         |
 * | The deadline of its wait                    | `dequeuing`, then `granted` or `closed`  |
 */
export class QueuedClaim extends RedisClaim implements PollableWaiter, AddressableClaim {
  declare protected readonly context: QueuedClaimContext;
  queueTicket: number;
  isIndexedByMessageKey = false;
  private isRegistered = false;
  private lastPollResult: PollResult | undefined;
  /** The opcode in its queue entry, as of the last conflict. */
  private enqueuedOpcode: Opcode | undefined;
  private hasUnconfirmedHandoff = false;
  private pendingGrant: PromiseWithResolvers<void> | undefined;

  constructor(context: QueuedClaimContext, request: ClaimRequest) {
    super(context, request);
    this.queueTicket = request.ticket ?? 0;
  }

  get storedName(): string {
    return this.storedNames[0]!;
  }

  get messageKey(): string {
    return formatMessageKey(this.ownerValue, this.context.keyLayout.getLockKey(this.storedName));
  }

  get hasWaited(): boolean {
    return this.pendingGrant !== undefined;
  }

  get nextWaiterTicket(): number {
    return this.hasWaited ? this.context.poller.getFirstTicket(this.storedName) : 0;
  }

  override tryAcquire(): Promise<AcquireStatus> {
    // Before the request, since a handoff message can overtake its reply.
    this.context.registry.addQueuedClaim(this);
    this.isRegistered = true;
    return this.sendAcquire(this.enqueueOpcode, this.queueTicket);
  }

  override async waitForGrant(): Promise<void> {
    if (this.state === 'granted') return;
    this.pendingGrant = Promise.withResolvers();
    if (this.state !== 'pending') return this.pendingGrant.promise;
    this.context.poller.add(this, this.lastPollResult);
    // The subscription may have changed while the first request was in flight.
    const hasStaleEntry =
      this.enqueuedOpcode !== undefined && this.enqueuedOpcode !== this.enqueueOpcode;
    if (this.hasUnconfirmedHandoff || hasStaleEntry) void this.context.poller.pollWaiter(this);
    return this.pendingGrant.promise;
  }

  override async tryAcquireOrDequeue(): Promise<AcquireStatus> {
    if (this.state !== 'pending') return this.state === 'granted' ? 'granted' : 'held';
    // This stops polling and cancels unsent polls, which would enqueue the claim again.
    this.setState('dequeuing');
    return this.sendAcquire(Opcode.acquireOrDequeue, this.queueTicket);
  }

  async pollLock(): Promise<PollResult | undefined> {
    try {
      const status = await this.sendAcquire(this.enqueueOpcode, this.queueTicket);
      return status === 'held' ? this.lastPollResult : undefined;
    } catch (error) {
      // An outage may end before the caller's deadline; a key of the wrong type will not change.
      if (error instanceof TypeError) this.pendingGrant?.reject(error);
      else this.logFailure('could not be polled, and is still awaited', error);
      return undefined;
    }
  }

  onHandoff({ fencingToken, serverTimeMs, durationMs, epochId }: Handoff, sender: RedisNode): void {
    const now = performance.now();
    const grantedAt = Math.min(sender.toLocalTime(serverTimeMs), now);
    const isTrusted = sender === this.node && sender.canTrustHandoff(epochId);
    const isRecent = now - grantedAt < Math.min(durationMs / 4, MAX_HANDOFF_AGE_MS);
    if (isTrusted && isRecent && durationMs === this.request.ttlMs) {
      this.markGranted(fencingToken, grantedAt, durationMs);
    } else if (this.hasTicket) {
      void this.context.poller.pollWaiter(this);
    } else {
      // A poll without its ticket could move it to the back of the queue.
      this.hasUnconfirmedHandoff = true;
    }
  }

  protected override onConflict(operation: Operation, conflict: ConflictReply): void {
    if (isFinalAttemptOpcode(operation.opcode)) return super.onConflict(operation, conflict);
    this.queueTicket = conflict.queueTicket;
    this.enqueuedOpcode = operation.opcode;
    this.lastPollResult = {
      retryAfterMs: this.retryAfterMs,
      expectsNotification:
        !conflict.isExternalHolder && operation.opcode === Opcode.acquireOrEnqueue,
      wasRequeued: conflict.wasRequeued || operation.wasResent,
    };
  }

  protected override setState(state: ClaimState): void {
    // Before `super`, which may reuse `setIndex` for the set of granted claims.
    if (this.isRegistered) {
      this.isRegistered = false;
      this.context.registry.deleteQueuedClaim(this);
      if (this.hasWaited) this.context.poller.delete(this);
    }
    super.setState(state);
    if (state === 'granted') this.pendingGrant?.resolve();
  }

  private get hasTicket(): boolean {
    return this.queueTicket > 0;
  }

  /** Redis skips an `acquireOrEnqueue` entry whose process is not subscribed, as that of a dead one. */
  private get enqueueOpcode(): Opcode {
    return this.node.isSubscribed ? Opcode.acquireOrEnqueue : Opcode.acquireOrEnqueuePolling;
  }

  private get node(): RedisNode {
    return this.context.topology.getNode(this);
  }
}
