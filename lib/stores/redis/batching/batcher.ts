import { setImmediate } from 'node:timers';
import type { PrimaryConnection } from '../connection/primary-connection.ts';
import { decodeBatchReply, type RawBatchReply } from '../protocol/batch-decoder.ts';
import { encodeBatch } from '../protocol/batch-encoder.ts';
import { createCommand, isReplyError } from '../protocol/commands.ts';
import { CROSS_SLOT, type KeyLayout } from '../protocol/key-layout.ts';
import { isAcquireOpcode, Opcode } from '../protocol/opcodes.ts';
import type { Operation } from '../protocol/operation.ts';
import { CROSS_SLOT_REPLY, type ErrorReply, type OperationReply } from '../protocol/replies.ts';
import { getSocketTimeoutMs, type RedisSettings } from '../redis-settings.ts';
import { OperationQueue } from './operation-queue.ts';
import { type OperationRouter, ReplyHandler } from './reply-handler.ts';
import { TimeoutMonitor } from './timeout-monitor.ts';

/** Small enough that Redis executes one batch while Node fills the next. */
const MAX_KEYS_PER_BATCH = 128;
/** About 9,000 locks with short keys. The rest stay queued, where they can still be cancelled. */
const MAX_IN_FLIGHT_CHARACTERS = 1_000_000;

/**
 * Sends one node its operations: a lone one at once, and concurrent ones in one script call. That is
 * why 256 callers get three times the throughput of pipelined `SET NX`.
 */
export class Batcher {
  private readonly queue = new OperationQueue();
  private readonly timeoutMonitor: TimeoutMonitor;
  private readonly replyHandler: ReplyHandler;
  private isFlushScheduled = false;
  /** True if the previous batch had more than one key, or another batch was in flight. */
  private hasConcurrentLoad = false;

  constructor(
    private readonly connection: PrimaryConnection,
    router: OperationRouter,
    private readonly keyLayout: KeyLayout,
    private readonly settings: RedisSettings,
  ) {
    this.timeoutMonitor = new TimeoutMonitor(this.queue, connection, settings.timeoutMs);
    this.replyHandler = new ReplyHandler(connection, router, keyLayout, this.timeoutMonitor);
  }

  add(operation: Operation): void {
    const { queue } = this;
    queue.add(operation);
    const isIdle = queue.inFlightCharacterCount === 0 && !this.hasConcurrentLoad;
    if ((isIdle || queue.pendingKeyCount >= MAX_KEYS_PER_BATCH) && this.canSend) {
      this.flushOperations();
    } else if (!this.isFlushScheduled) {
      this.isFlushScheduled = true;
      // Not nextTick: under load, callers arrive on many sockets in one event-loop iteration.
      setImmediate(this.onImmediate);
    }
  }

  onHeartbeat(): void {
    this.queue.restartDeferredTimeouts();
    if (this.connection.isEpochOpen) this.queue.resumeDeferredOperations();
    this.flushOperations();
  }

  onDisconnect(): void {
    this.queue.requeueInFlightOperations();
  }

  drainUnsentOperations(): Operation[] {
    return this.queue.drainUnsentOperations();
  }

  /** Returns the operations that were not answered. */
  close(): Operation[] {
    this.timeoutMonitor.close();
    this.queue.requeueInFlightOperations();
    return this.queue.drainUnsentOperations();
  }

  private get canSend(): boolean {
    return this.connection.isReady && this.queue.inFlightCharacterCount < MAX_IN_FLIGHT_CHARACTERS;
  }

  private readonly onImmediate = (): void => {
    this.isFlushScheduled = false;
    this.flushOperations();
  };

  private flushOperations(): void {
    while (this.queue.pendingKeyCount > 0 && this.canSend) this.sendNextOperations();
  }

  private sendNextOperations(): void {
    const { connection, queue } = this;
    const { pendingKeyCount } = queue;
    const now = performance.now();
    const hasBatchInFlight = queue.inFlightCharacterCount > 0;
    this.hasConcurrentLoad = pendingKeyCount > 1 || hasBatchInFlight;
    // Two halves keep Redis and Node busy together, even with too few keys for two full batches.
    const shouldSplitBatch =
      !hasBatchInFlight && pendingKeyCount >= 8 && pendingKeyCount < MAX_KEYS_PER_BATCH;
    const operations = queue
      .dequeueOperations(shouldSplitBatch ? pendingKeyCount / 2 : MAX_KEYS_PER_BATCH)
      .filter((operation) => this.routeOperation(operation, now) === 'batch');
    if (operations.length === 0) return;

    const mayTriggerHandoff = operations.some(
      ({ opcode, owner }) => opcode === Opcode.release && owner.hasWaited,
    );
    if (!connection.enforcesHashSlots && !mayTriggerHandoff)
      return void this.sendBatch(operations, now);
    connection.corkWrites(() => {
      // Redis writes first to the client that it last had a reply for. A reply before the script puts
      // the handoff message ahead of this client's, which gains 4% on a hot key.
      if (mayTriggerHandoff) connection.sendCommand(createCommand('ping')).catch(() => {});
      const batches = connection.enforcesHashSlots
        ? Map.groupBy(operations, ({ owner }) => owner.hashSlot).values()
        : [operations];
      for (const batch of batches) void this.sendBatch(batch, now);
    });
  }

  /** Settles, defers or separately sends an operation that cannot join the batch. */
  private routeOperation(operation: Operation, now: number): 'batch' | 'handled' {
    const { isEpochOpen, enforcesHashSlots } = this.connection;
    const { opcode, owner } = operation;
    operation.timeoutStartedAt ||= now;
    if (operation.cancelIfObsolete()) return 'handled';
    if (enforcesHashSlots && this.keyLayout.getHashSlot(owner) === CROSS_SLOT) {
      operation.resolve(CROSS_SLOT_REPLY);
    } else if (!isEpochOpen && operation.isVerification) {
      // In the restart grace a missing key proves nothing: its claim is about to restore it.
      operation.resolve(true);
    } else if (!isEpochOpen && (isAcquireOpcode(opcode) || opcode === Opcode.forceRelease)) {
      this.queue.deferOperation(operation);
    } else if (operation.requiresOwnBatch) {
      void this.sendBatch([operation], now);
    } else {
      return 'batch';
    }
    return 'handled';
  }

  private async sendBatch(batch: Operation[], now: number): Promise<void> {
    const { connection, queue } = this;
    const { socketGeneration } = connection;
    // An acquisition must not take effect once its socket, or its caller, has timed out.
    const deadline = Math.min(
      now + getSocketTimeoutMs(this.settings),
      this.timeoutMonitor.getDeadline(batch[0]!),
    );
    // Whole milliseconds, so that V8 finds the digits in its number-to-string cache.
    const serverDeadlineMicros = Math.floor(connection.toServerTime(deadline)) * 1000;
    const hashSlot = connection.enforcesHashSlots ? batch[0]!.owner.hashSlot : undefined;
    const command = encodeBatch(
      batch,
      connection.script,
      serverDeadlineMicros,
      this.keyLayout,
      hashSlot,
    );
    for (const operation of batch) operation.sentAt = now;
    queue.addInFlightBatch(batch, command.characterCount);

    let outcome: (OperationReply | ErrorReply)[] | Error;
    try {
      outcome = decodeBatchReply(batch, await connection.sendCommand<RawBatchReply>(command));
    } catch (error) {
      outcome = error as Error;
    }
    // `onDisconnect` has requeued the batch, or is about to.
    if (connection.socketGeneration !== socketGeneration) return;
    if (!Array.isArray(outcome) && !isReplyError(outcome)) return connection.reconnect(outcome);

    queue.removeInFlightBatch(batch, command.characterCount);
    if (Array.isArray(outcome)) {
      this.timeoutMonitor.recordProgress(now);
      this.replyHandler.handleReplies(batch, outcome);
    } else if (this.replyHandler.handleBatchError(batch, outcome)) {
      queue.prependOperations(batch);
    }
    if (!this.isFlushScheduled) this.flushOperations();
  }
}
