import type { RedisOptions } from 'ioredis';
import { Batcher } from '../batching/batcher.ts';
import type { OperationRouter } from '../batching/reply-handler.ts';
import { HandoffSubscriber } from '../connection/handoff-subscriber.ts';
import { PrimaryConnection } from '../connection/primary-connection.ts';
import { createCommand } from '../protocol/commands.ts';
import type { HandoffMessage } from '../protocol/handoff-message.ts';
import type { KeyLayout } from '../protocol/key-layout.ts';
import type { Operation } from '../protocol/operation.ts';
import type { RedisSettings } from '../redis-settings.ts';

/** What a store gives its nodes, and the events that it receives from them. */
export interface NodeContext {
  readonly settings: RedisSettings;
  readonly keyLayout: KeyLayout;
  readonly channel: string;
  /** Passes an operation to the node that has its hash slot. */
  sendOperation(operation: Operation): void;
  /** Keys and queue entries may have been lost, or may now be on another node. */
  onPossibleDataLoss(): void;
  /** Messages may have been missed, and waiters may have to start or stop polling. */
  onSubscriptionChange(): void;
  onMessage(message: HandoffMessage, sender: RedisNode): void;
}

/** One primary, behind a connection for batches and a subscription for handoffs. */
export class RedisNode {
  readonly host: string | undefined;
  private readonly connection: PrimaryConnection;
  private readonly batcher: Batcher;
  private readonly subscriber: HandoffSubscriber;
  private lastEpochId: string | undefined;

  constructor(
    options: RedisOptions,
    private readonly context: NodeContext,
    private readonly router: OperationRouter,
  ) {
    const { settings, keyLayout } = context;
    this.host = options.host;
    this.connection = new PrimaryConnection(options, settings, keyLayout, {
      onHeartbeat: (mayHaveLostData) => this.onHeartbeat(mayHaveLostData),
      onDisconnect: () => this.onDisconnect(),
    });
    this.batcher = new Batcher(this.connection, router, keyLayout, settings);
    this.subscriber = new HandoffSubscriber(options, settings, context.channel, {
      onMessage: (message) => context.onMessage(message, this),
      onSubscriptionChange: () => context.onSubscriptionChange(),
    });
  }

  get isReady(): boolean {
    return this.connection.isReady;
  }

  get isSubscribed(): boolean {
    return this.subscriber.isSubscribed;
  }

  /** Empty where `INFO` is denied. */
  get runId(): string {
    return this.connection.runId;
  }

  sendOperation(operation: Operation): void {
    this.batcher.add(operation);
  }

  /** Whether a handoff from `epochId` can be used without asking Redis, or a replica, to confirm it. */
  canTrustHandoff(epochId: string): boolean {
    const { connection } = this;
    return (
      connection.isReady &&
      connection.isEpochOpen &&
      connection.epochId === epochId &&
      !connection.requiresReplicaAcks
    );
  }

  /** Returns the earliest `performance.now()` that `serverTimeMs` can correspond to. */
  toLocalTime(serverTimeMs: number): number {
    return this.connection.toLocalTime(serverTimeMs);
  }

  /** Runs `EVAL` outside any batch. `isImportingSlot` precedes it with `ASKING`. */
  async evalScript(args: (string | number)[], isImportingSlot: boolean): Promise<number> {
    const { connection } = this;
    // In its restart grace a server may lack a key, which the caller would take for a loss.
    if (!connection.isReady || !connection.isEpochOpen) {
      throw new Error(`The slot is migrating, and Redis at ${connection.address} is not ready.`, {
        cause: connection.lastError,
      });
    }
    const [, reply] = await Promise.all([
      isImportingSlot && connection.sendCommand(createCommand('asking')),
      connection.sendCommand<number>(createCommand('eval', ...args)),
    ]);
    return reply;
  }

  /** Removes and returns the operations that are not in flight. */
  drainUnsentOperations(): Operation[] {
    return this.batcher.drainUnsentOperations();
  }

  /** Returns the operations that were not answered. */
  close(): Operation[] {
    this.subscriber.close();
    this.connection.close();
    return this.batcher.close();
  }

  private onHeartbeat(mayHaveLostData: boolean): void {
    const { epochId } = this.connection;
    if (this.lastEpochId !== undefined && this.lastEpochId !== epochId) this.subscriber.reconnect();
    this.lastEpochId = epochId;
    if (mayHaveLostData) this.context.onPossibleDataLoss();
    this.subscriber.onHeartbeat();
    this.batcher.onHeartbeat();
  }

  private onDisconnect(): void {
    this.batcher.onDisconnect();
    // The primary may have been replaced, even if it accepts the next connection at once.
    this.router.invalidateSlotMap();
  }
}
