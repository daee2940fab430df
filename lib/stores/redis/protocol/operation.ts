import { getErrorMessage } from '../../../common/errors.ts';
import { Opcode } from './opcodes.ts';
import { OBSOLETE_REPLY, type OperationReply } from './replies.ts';

/** The claim, or the single query, that an operation is for. */
export interface OperationOwner {
  /** Lock keys as they are stored, without the prefix. */
  readonly storedNames: readonly string[];
  readonly ownerValue: string;
  /** A change of state makes the owner's earlier operations obsolete. */
  readonly state: string;
  /** Cached by `KeyLayout.getHashSlot`. */
  hashSlot: number | undefined;
  /** The greatest fencing token that Redis is known to have recorded for it. */
  readonly fencingToken?: number;
  /** True if it had to queue, so that its release is likely to cause a handoff. */
  readonly hasWaited?: boolean;
  /** The ticket of this process's first waiter on its key, or 0. */
  readonly nextWaiterTicket?: number;
  /** Redis did not answer, so `operation` may or may not have been applied. */
  onTimeout?(operation: Operation): void;
}

/** Runs synchronously when the reply arrives, so that the owner's state is current for the next one. */
export type ReplyMapper<TResult> = (operation: Operation, reply: OperationReply) => TResult;

/** One request to Redis, from its creation until it is settled, however often it is sent. */
export class Operation<TResult = unknown> {
  readonly result: Promise<TResult>;
  /** For a renewal or a release: the lease's token, with which the restart grace restores it. */
  fencingToken = 0;
  /** For a waiter that is already queued: its position. */
  queueTicket = 0;
  /** The `performance.now()` of the latest send. */
  sentAt = 0;
  /** Set at the first attempt to send, and reset while the restart grace defers it. */
  timeoutStartedAt = 0;
  /** True if an earlier copy may have been applied, or may yet be. */
  wasResent = false;
  /** True if it is sent alone, to find which operation of a batch Redis rejects. */
  requiresOwnBatch = false;
  isSettled = false;
  private readonly initialOwnerState: string;
  private onResult!: (result: unknown) => void;
  private onError!: (error: unknown) => void;

  constructor(
    readonly owner: OperationOwner,
    readonly opcode: Opcode,
    /** Documented for each {@link Opcode}. */
    readonly durationMs: number,
    private readonly mapReply: ReplyMapper<TResult>,
  ) {
    this.initialOwnerState = owner.state;
    this.result = new Promise((resolve, reject) => {
      this.onResult = resolve as (result: unknown) => void;
      this.onError = reject;
    });
  }

  get wasSent(): boolean {
    return this.sentAt > 0;
  }

  get isObsolete(): boolean {
    return this.initialOwnerState !== this.owner.state;
  }

  /** True if it only checks that a lease exists. */
  get isVerification(): boolean {
    return this.opcode === Opcode.renew && this.fencingToken === 0;
  }

  /** Settles an obsolete operation. Returns whether it is settled, for that or any other reason. */
  cancelIfObsolete(): boolean {
    if (this.isObsolete) this.resolve(OBSOLETE_REPLY);
    return this.isSettled;
  }

  resolve(reply: OperationReply): void {
    if (this.isSettled) return;
    this.isSettled = true;
    this.onResult(this.mapReply(this, reply));
  }

  reject(error: unknown): void {
    if (this.isSettled) return;
    this.isSettled = true;
    this.onError(error);
    if (error instanceof RedisTimeoutError) this.owner.onTimeout?.(this);
  }
}

/** Redis did not serve an operation within `timeout`. What was sent may still have been applied. */
export class RedisTimeoutError extends Error {
  override name = 'RedisTimeoutError';

  constructor(timeoutMs: number, cause: unknown) {
    const detail = cause ? `: ${getErrorMessage(cause)}` : '.';
    super(`Redis did not serve the request within ${timeoutMs} ms${detail}`, { cause });
  }
}
