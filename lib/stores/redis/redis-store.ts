import { StoreClosedError } from '../../common/errors.ts';
import type {
  Claim,
  ClaimRequest,
  ForceReleaseStatus,
  LockInfo,
  LockStore,
} from '../../common/lock-store.ts';
import { createOwnerValue } from '../../common/owner-value.ts';
import { ClaimRegistry } from './claims/claim-registry.ts';
import { QueuedClaim, type QueuedClaimContext } from './claims/queued-claim.ts';
import { RedisClaim } from './claims/redis-claim.ts';
import { WaiterPoller } from './claims/waiter-poller.ts';
import type { HandoffMessage } from './protocol/handoff-message.ts';
import { KeyLayout } from './protocol/key-layout.ts';
import { Opcode } from './protocol/opcodes.ts';
import { Operation } from './protocol/operation.ts';
import type { ForceReleaseReply, InspectReply } from './protocol/replies.ts';
import type { RedisSettings } from './redis-settings.ts';
import { ClusterTopology } from './topology/cluster-topology.ts';
import type { NodeContext, RedisNode } from './topology/redis-node.ts';
import type { ParsedRedisTarget } from './topology/redis-target.ts';
import { SingleNodeTopology } from './topology/topology.ts';

const PING_TTL_MS = 10_000;

/** Locks on one Redis deployment: a server, a Sentinel group or a Cluster. It composes the layers below. */
export class RedisStore implements LockStore {
  private readonly context: QueuedClaimContext;
  private closedError: Error | undefined;

  constructor(
    readonly id: string,
    target: ParsedRedisTarget,
    settings: RedisSettings,
  ) {
    const keyLayout = new KeyLayout(target.keyPrefix + settings.keyPrefix);
    const registry = new ClaimRegistry<QueuedClaim>();
    const poller = new WaiterPoller();
    const sendOperation = (operation: Operation): void => this.sendOperation(operation);
    const nodeContext: NodeContext = {
      settings,
      keyLayout,
      channel: keyLayout.getChannel(id),
      sendOperation,
      onPossibleDataLoss: () => {
        registry.restoreGrants();
        poller.pollAllKeys();
      },
      onSubscriptionChange: () => poller.pollAllKeys(),
      onMessage: (message, sender) => this.onMessage(message, sender),
    };
    const topology =
      'cluster' in target
        ? new ClusterTopology(target.cluster, nodeContext)
        : new SingleNodeTopology(target.server, nodeContext);
    this.context = { settings, keyLayout, registry, poller, topology, sendOperation };
  }

  /** The run id of the server, where there is only one and it allows `INFO`. Otherwise empty. */
  get runId(): string {
    return this.context.topology.runId;
  }

  createClaim(request: ClaimRequest): Claim {
    return request.shouldEnqueue
      ? new QueuedClaim(this.context, request)
      : new RedisClaim(this.context, request);
  }

  async inspect(key: string): Promise<LockInfo | null> {
    return (await this.sendKeyOperation<InspectReply>(Opcode.inspect, key)).info;
  }

  async forceRelease(key: string): Promise<ForceReleaseStatus> {
    return (await this.sendKeyOperation<ForceReleaseReply>(Opcode.forceRelease, key)).status;
  }

  /** Acquires and releases a lock on each node, which exercises all that a real one needs. */
  async ping(): Promise<void> {
    const ownerValue = createOwnerValue(this.id, 1);
    const pingNode = async (hashTag: string): Promise<void> => {
      const keys = [`ping:${hashTag}${ownerValue}`];
      const claim = this.createClaim({
        keys,
        ownerValue,
        ttlMs: PING_TTL_MS,
        maxHolders: 1,
        shouldEnqueue: false,
      });
      try {
        await claim.tryAcquire();
      } catch (error) {
        // The caller gets the first error, and the key is left to expire.
        claim.release(0).catch(() => {});
        throw error;
      }
      await claim.release(0);
    };
    await Promise.all(this.context.topology.getHashTagPerNode().map(pingNode));
  }

  close(): void {
    this.closedError = new StoreClosedError();
    this.context.registry.close();
    for (const operation of this.context.topology.close()) operation.reject(this.closedError);
  }

  private sendOperation(operation: Operation): void {
    if (this.closedError) operation.reject(this.closedError);
    else this.context.topology.getNode(operation.owner).sendOperation(operation);
  }

  private onMessage({ messageKey, handoff }: HandoffMessage, sender: RedisNode): void {
    const claim = this.context.registry.findQueuedClaim(messageKey);
    if (!claim) return;
    if (handoff) claim.onHandoff(handoff, sender);
    else this.context.poller.pollKey(claim.storedName);
  }

  /** Sends an operation that belongs to no claim. Its opcode determines `TReply`. */
  private sendKeyOperation<TReply>(opcode: Opcode, key: string): Promise<TReply> {
    const storedNames = this.context.keyLayout.toStoredNames([key]);
    const owner = { storedNames, ownerValue: '', state: 'pending', hashSlot: undefined };
    const operation = new Operation(owner, opcode, 0, (_operation, reply) => reply as TReply);
    this.sendOperation(operation);
    return operation.result;
  }
}
