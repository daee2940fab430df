import type { LockMode } from '../../../common/lock-store.ts';
import { isAcquireOpcode, Opcode } from './opcodes.ts';
import type { Operation } from './operation.ts';
import { ConflictReply, type ErrorReply, type OperationReply } from './replies.ts';

/** The batch script's reply, as its header describes it. */
export type RawBatchReply = number | unknown[];

/** `remainingMs` is -1 for a key with no expiry. */
type RawTaggedReply =
  | [
      'conflict',
      remainingMs: number,
      queueTicket: number,
      wasRequeued: 0 | 1,
      isExternalHolder: 0 | 1,
    ]
  | [
      'inspect',
      mode: LockMode,
      waiterCount: number,
      holders: [owner: string, remainingMs: number][],
    ]
  | ['not-held', endedAtMicros?: number]
  | ['deadline-exceeded']
  | ['wrong-type', keyType: string];

/** Returns the reply to each of `operations`, in order. */
export function decodeBatchReply(
  operations: readonly Operation[],
  rawReply: RawBatchReply,
): (OperationReply | ErrorReply)[] {
  const elements = typeof rawReply === 'number' ? [rawReply] : rawReply;
  const explicitReplies: unknown[] = [];
  for (let index = 1; index < elements.length; index += 2) {
    explicitReplies[(elements[index] as number) - 1] = elements[index + 1];
  }
  let nextFencingToken = elements[0] as number;
  return operations.map(({ opcode }, index) => {
    const reply = explicitReplies[index];
    if (reply === undefined && isAcquireOpcode(opcode)) return nextFencingToken++;
    if (Array.isArray(reply)) return decodeTaggedReply(decodeStrings(reply) as RawTaggedReply);
    return decodeIntegerReply(opcode, (reply as number | undefined) ?? 1);
  });
}

function decodeIntegerReply(opcode: Opcode, reply: number): OperationReply {
  if (isAcquireOpcode(opcode)) return reply > 0 ? reply : new ConflictReply(Math.abs(reply));
  if (opcode === Opcode.inspect) return { type: 'inspect', info: null };
  if (opcode !== Opcode.forceRelease) return reply === 1;
  return {
    type: 'force-release',
    status: reply === 1 ? 'released' : reply === 0 ? 'free' : 'external',
  };
}

function decodeTaggedReply(reply: RawTaggedReply): OperationReply | ErrorReply {
  switch (reply[0]) {
    case 'conflict': {
      const [, remainingMs, queueTicket, wasRequeued, isExternalHolder] = reply;
      return new ConflictReply(
        decodeTtl(remainingMs),
        queueTicket,
        wasRequeued === 1,
        isExternalHolder === 1,
      );
    }
    case 'inspect': {
      const [, mode, waiting, rawHolders] = reply;
      const holders = rawHolders.map(([owner, remainingMs]) => ({
        owner,
        remainingMs: decodeTtl(remainingMs),
      }));
      return { type: 'inspect', info: { mode, holders, waiting } };
    }
    case 'not-held':
      return { type: 'not-held', endedAtMs: (reply[1] ?? Infinity) / 1000 };
    case 'deadline-exceeded':
      return { type: 'deadline-exceeded' };
    case 'wrong-type':
      return { type: 'wrong-type', keyType: reply[1] };
  }
}

function decodeTtl(remainingMs: number): number {
  return remainingMs < 0 ? Infinity : remainingMs;
}

/** `EvalShaCommand` has no reply encoding, so strings arrive as buffers. */
function decodeStrings(reply: unknown): unknown {
  if (typeof reply === 'number') return reply;
  return Array.isArray(reply) ? reply.map(decodeStrings) : String(reply);
}
