import type { RedisOptions } from 'ioredis';
import type { OperationRouter } from '../batching/reply-handler.ts';
import type { Operation, OperationOwner } from '../protocol/operation.ts';
import { type NodeContext, RedisNode } from './redis-node.ts';

/** The primaries behind one store. */
export interface Topology {
  /** The run id of the server, where there is only one and it allows `INFO`. Otherwise empty. */
  readonly runId: string;
  getNode(owner: OperationOwner): RedisNode;
  /** Returns, for each node, a hash tag that puts a key on it. */
  getHashTagPerNode(): string[];
  /** Returns the operations that were not answered. */
  close(): Operation[];
}

/** One primary, given by its address or discovered through Sentinel. */
export class SingleNodeTopology implements Topology, OperationRouter {
  private readonly node: RedisNode;

  constructor(
    options: RedisOptions,
    private readonly context: NodeContext,
  ) {
    this.node = new RedisNode(options, context, this);
  }

  get runId(): string {
    return this.node.runId;
  }

  getNode(): RedisNode {
    return this.node;
  }

  getHashTagPerNode(): string[] {
    return [''];
  }

  sendOperation(operation: Operation): void {
    this.context.sendOperation(operation);
  }

  invalidateSlotMap(): boolean {
    return false;
  }

  renewInMigratingSlot(): Promise<boolean> {
    return Promise.reject(
      new Error('The slot is migrating. Pass an ioredis Cluster as the redis option.'),
    );
  }

  close(): Operation[] {
    return this.node.close();
  }
}
