import { hash } from 'node:crypto';
import calculateSlot from 'cluster-key-slot';
import { RESERVED_PREFIX } from '../../../common/owner-value.ts';
import type { OperationOwner } from './operation.ts';

export const SLOT_COUNT = 16_384;
/** In place of a hash slot, for keys that are in several. */
export const CROSS_SLOT = -1;
/** The ledger of a longer key is named by its digest, so that the key is not sent twice. */
const MAX_LEDGER_NAME_BYTES = 256;

/**
 * The names of what the library stores in Redis, as `docs/redis-layout.md` describes them. A
 * `hashSlot` of undefined stands for a server that does not enforce hash slots.
 */
export class KeyLayout {
  readonly prefixByteLength: number;
  /** A hash tag in the prefix puts every key in one slot. */
  private readonly hasHashTag: boolean;

  constructor(readonly prefix: string) {
    this.prefixByteLength = Buffer.byteLength(prefix);
    this.hasHashTag = /^[^{]*\{[^}]+\}/.test(prefix);
  }

  /**
   * Returns the keys as they are stored, without the prefix. A key is escaped if it could collide
   * with an internal key, or has a lone surrogate, which UTF-8 would merge with others.
   */
  toStoredNames(keys: readonly string[]): readonly string[] {
    if (!keys.some(requiresEscaping)) return keys;
    return keys.map((key) =>
      requiresEscaping(key) ? `${RESERVED_PREFIX}key:${JSON.stringify(key)}` : key,
    );
  }

  getLockKey(storedName: string): string {
    return this.prefix + storedName;
  }

  getCounterKey(hashSlot: number | undefined): string {
    return `${this.getInternalKeyPrefix(hashSlot)}fence`;
  }

  getLedgerKeyPrefix(hashSlot: number | undefined): string {
    return `${this.getInternalKeyPrefix(hashSlot)}ledger:`;
  }

  getLedgerKey(storedName: string, hashSlot: number | undefined): string {
    return (
      this.getLedgerKeyPrefix(hashSlot) + getLedgerName(storedName, Buffer.byteLength(storedName))
    );
  }

  /** The channel on which the store `storeId` receives handoffs. */
  getChannel(storeId: string): string {
    return this.prefix + storeId;
  }

  getInternalKeyPrefix(hashSlot: number | undefined): string {
    const hashTag = hashSlot === undefined || this.hasHashTag ? '' : getHashTag(hashSlot);
    return this.prefix + RESERVED_PREFIX + hashTag;
  }

  /** Returns the hash slot of the owner's keys, or {@link CROSS_SLOT}, and caches it on the owner. */
  getHashSlot(owner: OperationOwner): number {
    if (owner.hashSlot !== undefined) return owner.hashSlot;
    const hashSlot = this.computeHashSlot(owner.storedNames[0]!);
    const isOneSlot = owner.storedNames.every(
      (name, index) => index === 0 || this.computeHashSlot(name) === hashSlot,
    );
    return (owner.hashSlot = isOneSlot ? hashSlot : CROSS_SLOT);
  }

  /** Throws if internal keys could not be put in the hash slots of their locks. */
  validatePrefix(): void {
    if (!this.hasHashTag && this.prefix.includes('{')) {
      throw new Error(
        "keyPrefix has a '{' that opens no hash tag, so keys cannot be assigned to hash slots. Remove it, or write '{app}:'.",
      );
    }
  }

  private computeHashSlot(storedName: string): number {
    const key = this.getLockKey(storedName);
    if (!/^[^{]*\{\}/.test(key)) return calculateSlot(key);
    // After an empty tag Redis hashes the whole key, but cluster-key-slot looks for another tag.
    // Its checksum reads only the low byte, so a high bit hides the braces.
    return calculateSlot(Array.from(Buffer.from(key), (byte) => byte | 0x100) as unknown as Buffer);
  }
}

/** Returns what follows the ledger prefix, for a name of `byteLength` bytes. */
export function getLedgerName(storedName: string, byteLength: number): string {
  if (byteLength <= MAX_LEDGER_NAME_BYTES) return storedName;
  return `${RESERVED_PREFIX}sha256:${hash('sha256', storedName, 'base64url')}`;
}

function requiresEscaping(key: string): boolean {
  return key.startsWith(RESERVED_PREFIX) || !key.isWellFormed();
}

const hashTagsBySlot = Array.from<string | undefined>({ length: SLOT_COUNT });
let nextTagNumber = 0;

/** Returns the hash tag of the smallest number that hashes to `hashSlot`. Part of the stored format. */
export function getHashTag(hashSlot: number): string {
  while (hashTagsBySlot[hashSlot] === undefined) {
    const hashTag = `{${nextTagNumber++}}`;
    hashTagsBySlot[calculateSlot(hashTag)] ??= hashTag;
  }
  return hashTagsBySlot[hashSlot];
}
