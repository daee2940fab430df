import type { PrimaryConnection } from '../connection/primary-connection.ts';
import { ReplicationError } from '../connection/replica-tracker.ts';
import { createCommand } from '../protocol/commands.ts';
import type { KeyLayout } from '../protocol/key-layout.ts';
import { REWRITE_COUNTER_SCRIPT } from '../protocol/lua/fencing-tokens.ts';
import { isFinalAttemptOpcode, Opcode } from '../protocol/opcodes.ts';
import { type Operation, RedisTimeoutError } from '../protocol/operation.ts';
import {
  type ErrorReply,
  isErrorReply,
  type NotHeldReply,
  type OperationReply,
} from '../protocol/replies.ts';
import type { TimeoutMonitor } from './timeout-monitor.ts';

const RETRY_DELAY_MS = 25;
/** A slot is migrating, or the server is busy. */
const TRANSIENT_ERROR_PATTERN = /^(MOVED|ASK|TRYAGAIN|CLUSTERDOWN|BUSY)\b/;
/** The server has restarted or changed its role since the last heartbeat. */
const SERVER_CHANGED_PATTERN = /^(NOSCRIPT|READONLY|LOADING|MASTERDOWN)\b/;
const MIGRATING_SLOT_PATTERN = /^(ASK|TRYAGAIN)\b/;
/** Errors that Redis raises only before a script's first write. */
const NO_EFFECT_PATTERN = /^(OOM|NOPERM|NOREPLICAS|MISCONF)\b/;

/** What a node needs from its topology to serve an operation elsewhere. */
export interface OperationRouter {
  /** Passes an operation to the node that has its hash slot. */
  sendOperation(operation: Operation): void;
  /** A hash slot may have moved. Returns false if the topology has no other node. */
  invalidateSlotMap(): boolean;
  /** Applies a renewal that the batch script cannot. Resolves to false if the lease is gone. */
  renewInMigratingSlot(operation: Operation): Promise<boolean>;
}

interface UnreplicatedResult {
  readonly operation: Operation;
  readonly reply: OperationReply;
}

/** Resolves, rejects or retries each operation of a batch, according to Redis's reply. */
export class ReplyHandler {
  constructor(
    private readonly connection: PrimaryConnection,
    private readonly router: OperationRouter,
    private readonly keyLayout: KeyLayout,
    private readonly timeoutMonitor: TimeoutMonitor,
  ) {}

  handleReplies(batch: Operation[], replies: (OperationReply | ErrorReply)[]): void {
    const { requiresReplicaAcks } = this.connection;
    let unreplicated: UnreplicatedResult[] | undefined;
    for (let index = 0; index < batch.length; index++) {
      const operation = batch[index]!;
      const reply = replies[index]!;
      if (isErrorReply(reply)) {
        this.handleErrorReply(operation, reply);
      } else if (
        requiresReplicaAcks &&
        (isGrant(reply) || isFinalAttemptOpcode(operation.opcode))
      ) {
        // A conflict too: the key may belong to an unreplicated grant, which has no holder.
        (unreplicated ??= []).push({ operation, reply });
      } else {
        operation.resolve(reply);
      }
    }
    if (unreplicated) void this.resolveAfterReplication(unreplicated);
  }

  /** Redis rejected the whole batch. Returns true if it must be resent to the same node at once. */
  handleBatchError(batch: Operation[], error: Error): boolean {
    if (SERVER_CHANGED_PATTERN.test(error.message)) {
      this.connection.reconnect(error);
      return true;
    }
    if (error.message.startsWith('MOVED') && !this.router.invalidateSlotMap()) {
      const configurationError = new Error(
        `this Redis is one node of a Cluster (${error.message}). Pass an ioredis Cluster as the redis option.`,
      );
      for (const operation of batch) operation.reject(configurationError);
    } else if (TRANSIENT_ERROR_PATTERN.test(error.message)) {
      const isMigrating = MIGRATING_SLOT_PATTERN.test(error.message);
      for (const operation of batch) {
        if (isMigrating && isRenewalWithRecordedToken(operation))
          this.renewInMigratingSlot(operation);
        else this.retryOperation(operation, error);
      }
    } else if (batch.length === 1) {
      batch[0]!.reject(error);
    } else {
      const mayHaveApplied = !NO_EFFECT_PATTERN.test(error.message);
      for (const operation of batch) {
        operation.requiresOwnBatch = true;
        operation.wasResent ||= mayHaveApplied;
      }
      return true;
    }
    return false;
  }

  private handleErrorReply(operation: Operation, reply: ErrorReply): void {
    switch (reply.type) {
      case 'deadline-exceeded':
        return this.retryOperation(
          operation,
          new Error('The request reached Redis after its deadline.'),
        );
      case 'wrong-type':
        return operation.reject(
          new TypeError(
            `its key holds a ${reply.keyType} in Redis, which is not a lock. Use another key, or a keyPrefix.`,
          ),
        );
      case 'not-held':
        return operation.resolve(this.wasReleasedByEarlierCopy(operation, reply));
    }
  }

  /** True for a resent release, unless its lease is known to have ended before the first send. */
  private wasReleasedByEarlierCopy(operation: Operation, { endedAtMs }: NotHeldReply): boolean {
    return (
      operation.wasResent && endedAtMs > this.connection.toServerTime(operation.timeoutStartedAt)
    );
  }

  private renewInMigratingSlot(operation: Operation): void {
    this.router.renewInMigratingSlot(operation).then(
      (isHeld) => operation.resolve(isHeld),
      (error: unknown) => this.retryOperation(operation, error),
    );
  }

  private async resolveAfterReplication(results: UnreplicatedResult[]): Promise<void> {
    const { connection } = this;
    const firstOperation = results[0]!.operation;
    const counterKey = this.keyLayout.getCounterKey(
      connection.enforcesHashSlots ? firstOperation.owner.hashSlot : undefined,
    );
    try {
      await Promise.all([
        // From Redis 7.2, WAIT covers only this connection's own writes, and a conflict has none.
        results.every(({ reply }) => isGrant(reply)) ||
          connection.sendCommand(createCommand('eval', REWRITE_COUNTER_SCRIPT, 1, counterKey)),
        connection.waitForReplicaAcks(this.timeoutMonitor.getRetryDeadline(firstOperation)),
      ]);
      for (const { operation, reply } of results) operation.resolve(reply);
    } catch (error) {
      for (const { operation } of results) {
        if (error instanceof ReplicationError) operation.reject(error);
        else this.retryOperation(operation, error);
      }
    }
  }

  private retryOperation(operation: Operation, cause: unknown): void {
    const { timeoutMonitor } = this;
    const canRetry =
      performance.now() + 2 * RETRY_DELAY_MS < timeoutMonitor.getRetryDeadline(operation);
    if (canRetry) setTimeout(() => this.router.sendOperation(operation), RETRY_DELAY_MS);
    else operation.reject(new RedisTimeoutError(timeoutMonitor.timeoutMs, cause));
  }
}

function isGrant(reply: OperationReply): boolean {
  return typeof reply === 'number';
}

/** Only the batch script can record a new token in the slot's counter. */
function isRenewalWithRecordedToken({ opcode, fencingToken, owner }: Operation): boolean {
  return opcode === Opcode.renew && fencingToken <= owner.fencingToken!;
}
