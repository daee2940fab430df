import type { NatMap, RedisOptions } from 'ioredis';
import { waitWithTimeout } from '../../../common/async-utils.ts';
import { getErrorMessage, StoreClosedError } from '../../../common/errors.ts';
import type { OperationRouter } from '../batching/reply-handler.ts';
import { createRawClient, formatAddress } from '../connection/raw-client.ts';
import { getHashTag, SLOT_COUNT } from '../protocol/key-layout.ts';
import type { Operation, OperationOwner } from '../protocol/operation.ts';
import { getSocketTimeoutMs } from '../redis-settings.ts';
import { renewWithSingleKeyScripts } from './migration-renewal.ts';
import { type NodeContext, RedisNode } from './redis-node.ts';
import type { Topology } from './topology.ts';

/** How to reach a Cluster. */
export interface ClusterTarget {
  readonly seeds: readonly RedisOptions[];
  /** For the nodes that are discovered through the seeds. */
  readonly nodeOptions: RedisOptions;
  readonly natMap: NatMap | undefined;
}

type NodeReply = [host: string | null, port: number];
type SlotsReply = [
  firstSlot: number,
  lastSlot: number,
  primary: NodeReply,
  ...replicas: NodeReply[],
][];

/** While a primary is unavailable or a slot has moved. */
const FAST_REFRESH_INTERVAL_MS = 100;
const REFRESH_INTERVAL_MS = 10_000;

/** A Cluster's primaries and its slot map. It follows failovers and resharding. */
export class ClusterTopology implements Topology, OperationRouter {
  readonly runId = '';
  private readonly nodesByAddress = new Map<string, RedisNode>();
  private readonly nodesBySlot: RedisNode[];
  /** Queried for the slot map, in rotation. */
  private discoveryNodes: RedisOptions[];
  private refreshCount = 0;
  private lastRefreshAt = 0;
  /** The slot map as text, to detect a change. */
  private slotMapSignature = '';
  private isSlotMapStale = true;
  private isClosed = false;
  private wasDenialLogged = false;
  private readonly refreshTimer: NodeJS.Timeout;

  constructor(
    private readonly target: ClusterTarget,
    private readonly context: NodeContext,
  ) {
    this.discoveryNodes = [...target.seeds];
    // Until the slot map is known, operations queue at the first seed, and time out there.
    this.nodesBySlot = Array.from<RedisNode>({ length: SLOT_COUNT }).fill(
      this.getOrCreateNode(target.seeds[0]!),
    );
    this.refreshTimer = setInterval(() => this.refreshSlotMapIfStale(), FAST_REFRESH_INTERVAL_MS);
    this.refreshSlotMapIfStale();
  }

  /** Keys in several slots go to the node of slot 0, whose batcher reports that. */
  getNode(owner: OperationOwner): RedisNode {
    return this.nodesBySlot[Math.max(0, this.context.keyLayout.getHashSlot(owner))]!;
  }

  getHashTagPerNode(): string[] {
    return Array.from(new Set(this.nodesBySlot), (node) =>
      getHashTag(this.nodesBySlot.indexOf(node)),
    );
  }

  sendOperation(operation: Operation): void {
    this.context.sendOperation(operation);
  }

  invalidateSlotMap(): boolean {
    this.isSlotMapStale = true;
    return true;
  }

  renewInMigratingSlot(operation: Operation): Promise<boolean> {
    const source = this.getNode(operation.owner);
    return renewWithSingleKeyScripts(operation, this.context.keyLayout, {
      source,
      getTarget: (host, port) => {
        if (this.isClosed) throw new StoreClosedError();
        // The target may own no slot yet. An empty host stands for the host that sent the reply.
        return this.getOrCreateNode(this.resolveNodeOptions(host || source.host!, port));
      },
    });
  }

  close(): Operation[] {
    this.isClosed = true;
    clearInterval(this.refreshTimer);
    return [...this.nodesByAddress.values()].flatMap((node) => node.close());
  }

  private refreshSlotMapIfStale(): void {
    const hasUnreadyNode = this.nodesByAddress.values().some((node) => !node.isReady);
    const isDue = performance.now() - this.lastRefreshAt >= REFRESH_INTERVAL_MS;
    if (!this.isSlotMapStale && !hasUnreadyNode && !isDue) return;
    this.lastRefreshAt = performance.now();
    // Not awaited, so that a frozen node does not delay the query to the next.
    void this.fetchSlotMap(this.discoveryNodes[this.refreshCount++ % this.discoveryNodes.length]!);
  }

  private async fetchSlotMap(options: RedisOptions): Promise<void> {
    const timeoutMs = getSocketTimeoutMs(this.context.settings);
    const client = createRawClient(options, timeoutMs).on('error', () => {});
    const queryNode = async (): Promise<void> => {
      await client.connect();
      const ranges = (await client.cluster('SLOTS')) as unknown as SlotsReply;
      if (!this.isClosed && ranges.length > 0) this.applySlotMap(ranges, options);
    };
    // After a failure another node is queried. Each node's own connection reports its outage.
    await waitWithTimeout(
      timeoutMs,
      queryNode().catch((error: unknown) => this.logIfDenied(error)),
    );
    client.disconnect();
  }

  private logIfDenied(error: unknown): void {
    if (this.wasDenialLogged || !getErrorMessage(error).startsWith('NOPERM')) return;
    this.wasDenialLogged = true;
    this.context.settings.logger.warn(
      `Cannot discover the Cluster's nodes without CLUSTER SLOTS: ${getErrorMessage(error)}`,
    );
  }

  private applySlotMap(ranges: SlotsReply, queriedNode: RedisOptions): void {
    this.isSlotMapStale = false;
    const resolveOptions = ([host, port]: NodeReply): RedisOptions =>
      this.resolveNodeOptions(host || queriedNode.host!, port);
    const allNodes = [
      ...ranges.flatMap(([, , ...nodes]) => nodes.map(resolveOptions)),
      ...this.target.seeds,
    ];
    const nodeEntries = allNodes.map((options) => [formatAddress(options), options] as const);
    this.discoveryNodes = [...new Map(nodeEntries.sort(([a], [b]) => a.localeCompare(b))).values()];

    const signature = ranges
      .map(
        ([firstSlot, lastSlot, primary]) =>
          `${firstSlot}-${lastSlot} ${formatAddress(resolveOptions(primary))}`,
      )
      .join();
    if (signature === this.slotMapSignature) return;
    this.slotMapSignature = signature;
    for (const [firstSlot, lastSlot, primary] of ranges) {
      this.nodesBySlot.fill(this.getOrCreateNode(resolveOptions(primary)), firstSlot, lastSlot + 1);
    }

    const primaries = new Set(this.nodesBySlot);
    const operationsToReroute = [...this.nodesByAddress].flatMap(([address, node]) => {
      if (primaries.has(node)) return node.drainUnsentOperations();
      this.nodesByAddress.delete(address);
      return node.close();
    });
    for (const operation of operationsToReroute) this.sendOperation(operation);
    this.context.onPossibleDataLoss();
  }

  private resolveNodeOptions(host: string, port: number): RedisOptions {
    const { natMap, nodeOptions, seeds } = this.target;
    const natKey = `${host}:${port}`;
    const address = (typeof natMap === 'function' ? natMap(natKey) : natMap?.[natKey]) ?? {
      host,
      port,
    };
    const matchingSeed = seeds.find(
      (seed) => seed.host === address.host && seed.port === address.port,
    );
    return matchingSeed ?? { ...nodeOptions, ...address };
  }

  private getOrCreateNode(options: RedisOptions): RedisNode {
    return this.nodesByAddress.getOrInsertComputed(
      formatAddress(options),
      () => new RedisNode(options, this.context, this),
    );
  }
}
