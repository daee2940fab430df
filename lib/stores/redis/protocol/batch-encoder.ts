import { Buffer } from 'node:buffer';
import { getLedgerName, type KeyLayout } from './key-layout.ts';
import { Opcode } from './opcodes.ts';
import type { Operation } from './operation.ts';
import { encodeBulkHeader, encodeInteger, encodeString, EvalShaCommand } from './resp-encoding.ts';

/** The variant of the batch script that a server has loaded. */
export interface LoadedScript {
  readonly sha: string;
  /** False in the restart grace. */
  readonly isOpen: boolean;
  /** In the restart grace: a time on the server's clock that precedes every grant of its epoch. */
  readonly graceStartMicros: number;
}

/** The arguments of a group, before its owner values. */
const GROUP_HEADER_LENGTH = 5;

/**
 * Encodes operations on one hash slot as a call of the batch script, whose header gives the layout.
 * After `deadlineMicros` on the server's clock, the script grants nothing.
 */
export function encodeBatch(
  operations: readonly Operation[],
  script: LoadedScript,
  deadlineMicros: number,
  keyLayout: KeyLayout,
  hashSlot: number | undefined,
): EvalShaCommand {
  let keyCount = 1;
  let argumentCount = 1;
  let encodedArguments = encodeInteger(script.isOpen ? deadlineMicros : script.graceStartMicros);
  for (const group of groupOperations(operations, script.isOpen)) {
    keyCount += 2 * group.keysPerOperation * group.operationCount;
    argumentCount += GROUP_HEADER_LENGTH + group.operationCount;
    encodedArguments += group.encodeArguments();
  }
  const encodedKeys = encodeInteger(keyCount) + encodeKeys(operations, keyLayout, hashSlot);
  return new EvalShaCommand(
    script.sha,
    1 + keyCount + argumentCount,
    encodedKeys + encodedArguments,
  );
}

function encodeKeys(
  operations: readonly Operation[],
  keyLayout: KeyLayout,
  hashSlot: number | undefined,
): string {
  const { prefix, prefixByteLength } = keyLayout;
  // What follows the prefix in an internal key is ASCII.
  const extraPrefixBytes = prefixByteLength - prefix.length;
  const counterKey = keyLayout.getCounterKey(hashSlot);
  const ledgerPrefix = keyLayout.getLedgerKeyPrefix(hashSlot);
  let lockKeys = encodeBulkHeader(extraPrefixBytes + counterKey.length) + counterKey;
  let ledgerKeys = '';
  // Adjacent keys mostly have one length, and so the same bytes in front of them.
  let previousByteLength = 0;
  let lockKeyHead = '';
  let ledgerKeyHead = '';
  for (const { owner } of operations) {
    for (const name of owner.storedNames) {
      const byteLength = Buffer.byteLength(name);
      const ledgerName = getLedgerName(name, byteLength);
      if (byteLength !== previousByteLength) {
        previousByteLength = byteLength;
        const ledgerNameBytes = ledgerName === name ? byteLength : ledgerName.length;
        lockKeyHead = encodeBulkHeader(prefixByteLength + byteLength) + prefix;
        ledgerKeyHead =
          encodeBulkHeader(extraPrefixBytes + ledgerPrefix.length + ledgerNameBytes) + ledgerPrefix;
      }
      lockKeys += lockKeyHead + name;
      ledgerKeys += ledgerKeyHead + ledgerName;
    }
  }
  return lockKeys + ledgerKeys;
}

/** Consecutive operations that differ only in their keys and owner values. */
class OperationGroup {
  operationCount = 0;
  private encodedOwnerValues = '';

  constructor(
    readonly opcode: Opcode,
    readonly durationMs: number,
    public tokenOrTicket: number,
    readonly keysPerOperation: number,
  ) {}

  add(ownerValue: string, tokenOrTicket: number): void {
    this.operationCount++;
    this.encodedOwnerValues += encodeString(ownerValue);
    if (tokenOrTicket > this.tokenOrTicket) this.tokenOrTicket = tokenOrTicket;
  }

  encodeArguments(): string {
    return (
      encodeInteger(this.opcode) +
      encodeInteger(this.durationMs) +
      encodeInteger(this.tokenOrTicket) +
      encodeInteger(this.keysPerOperation) +
      encodeInteger(this.operationCount) +
      this.encodedOwnerValues
    );
  }
}

function groupOperations(operations: readonly Operation[], isEpochOpen: boolean): OperationGroup[] {
  const groups: OperationGroup[] = [];
  let group: OperationGroup | undefined;
  for (const operation of operations) {
    const { owner, opcode, durationMs } = operation;
    const tokenOrTicket = getTokenOrTicket(operation, isEpochOpen);
    const keysPerOperation = owner.storedNames.length;
    // Outside the restart grace, the script needs only the greatest token of the renewals.
    const canShareArgument =
      group?.tokenOrTicket === tokenOrTicket || (isEpochOpen && opcode === Opcode.renew);
    if (
      group?.opcode !== opcode ||
      group.durationMs !== durationMs ||
      group.keysPerOperation !== keysPerOperation ||
      !canShareArgument
    ) {
      groups.push(
        (group = new OperationGroup(opcode, durationMs, tokenOrTicket, keysPerOperation)),
      );
    }
    group.add(owner.ownerValue, tokenOrTicket);
  }
  return groups;
}

/** No opcode needs both, so they share an argument. A release needs its token only in the grace. */
function getTokenOrTicket(
  { opcode, owner, fencingToken, queueTicket }: Operation,
  isEpochOpen: boolean,
): number {
  if (isEpochOpen && opcode === Opcode.release) return owner.nextWaiterTicket ?? 0;
  return fencingToken || queueTicket;
}
