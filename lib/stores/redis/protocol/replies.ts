import type { ForceReleaseStatus, LockInfo } from '../../../common/lock-store.ts';

/** Another owner holds the lock. */
export class ConflictReply {
  readonly type = 'conflict';

  constructor(
    /** `Infinity` for a key with no expiry. */
    readonly remainingMs: number,
    /** The waiter's position in the queue, or 0 if it did not enqueue. */
    readonly queueTicket = 0,
    /** True if the waiter had been removed from the queue, and has been added again. */
    readonly wasRequeued = false,
    /** True if another client wrote the key, and so will publish no handoff. */
    readonly isExternalHolder = false,
  ) {}
}

export interface InspectReply {
  readonly type: 'inspect';
  readonly info: LockInfo | null;
}

export interface ForceReleaseReply {
  readonly type: 'force-release';
  readonly status: ForceReleaseStatus;
}

/** The operation's keys are in several hash slots, so it was not sent. */
export const CROSS_SLOT_REPLY = { type: 'cross-slot' } as const;

/** The state of the operation's owner changed before Redis answered. */
export const OBSOLETE_REPLY = { type: 'obsolete' } as const;

/** A number is always a fencing token, and a boolean says whether the owner was a holder. */
export type OperationReply =
  | number
  | boolean
  | ConflictReply
  | InspectReply
  | ForceReleaseReply
  | typeof CROSS_SLOT_REPLY
  | typeof OBSOLETE_REPLY;

/** A release found its lease gone. It had ended by `endedAtMs` on the server's clock, or `Infinity`. */
export interface NotHeldReply {
  readonly type: 'not-held';
  readonly endedAtMs: number;
}

/** Replies that `ReplyHandler` turns into a retry, an error or another reply. */
export type ErrorReply =
  | { readonly type: 'deadline-exceeded' }
  | { readonly type: 'wrong-type'; readonly keyType: string }
  | NotHeldReply;

export function isErrorReply(reply: OperationReply | ErrorReply): reply is ErrorReply {
  if (typeof reply !== 'object') return false;
  return (
    reply.type === 'deadline-exceeded' || reply.type === 'wrong-type' || reply.type === 'not-held'
  );
}
