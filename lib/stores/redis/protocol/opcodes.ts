/** The operations of the batch script. Each comment gives the meaning of `durationMs`, and the reply. */
export const Opcode = {
  /** As `acquireOrEnqueue`, for a process with no subscription. The script skips its liveness check. */
  acquireOrEnqueuePolling: -1,
  /** As `tryAcquire`, but a conflict joins the queue, at `queueTicket` if that is given. */
  acquireOrEnqueue: 0,
  /** The TTL. Replies with a fencing token or a `ConflictReply`. */
  tryAcquire: 1,
  /** How long the key is retained, or 0. Replies true or a `NotHeldReply`. */
  release: 2,
  /** The TTL, or 0 to leave the expiry alone. Replies whether the lease exists. */
  renew: 3,
  /** The TTL in its queue entry. Dequeues and releases; replies whether the owner was a holder. */
  cancelAcquire: 4,
  /** Unused. Replies with an `InspectReply`. */
  inspect: 5,
  /** Unused. Replies with a `ForceReleaseReply`. */
  forceRelease: 6,
  /** As `acquireOrEnqueue`, but a conflict leaves the queue. */
  acquireOrDequeue: 7,
} as const;
export type Opcode = (typeof Opcode)[keyof typeof Opcode];

export function isEnqueueOpcode(opcode: Opcode): boolean {
  return opcode === Opcode.acquireOrEnqueue || opcode === Opcode.acquireOrEnqueuePolling;
}

/** Whether a conflict is reported to the caller as "held", as opposed to starting a wait. */
export function isFinalAttemptOpcode(opcode: Opcode): boolean {
  return opcode === Opcode.tryAcquire || opcode === Opcode.acquireOrDequeue;
}

export function isAcquireOpcode(opcode: Opcode): boolean {
  return isFinalAttemptOpcode(opcode) || isEnqueueOpcode(opcode);
}

/** The table as Lua constants, such as `local OP_TRY_ACQUIRE = '1'`. Script arguments are strings. */
export const LUA_OPCODES: string = Object.entries(Opcode)
  .map(
    ([name, opcode]) => `local OP_${name.replace(/[A-Z]/g, '_$&').toUpperCase()} = '${opcode}'\n`,
  )
  .join('');
