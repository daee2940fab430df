import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';

/** The prefix of every owner value, internal key and channel that this library writes. */
export const RESERVED_PREFIX = '~lock:';

let ownerValueCount = 0;

/** Identifies one store: hostname and process id for operators, plus random bytes for uniqueness. */
export function createStoreId(): string {
  const host = hostname().replace(/[^\w.-]/g, '-');
  return `${RESERVED_PREFIX}${host}:${process.pid}:${randomBytes(8).toString('base64url')}`;
}

/** Returns a unique owner value. That of a shared lock ends in `maxHolders`: `/5`, or `/read`. */
export function createOwnerValue(storeId: string, maxHolders: number): string {
  const value = `${storeId}:${++ownerValueCount}`;
  if (maxHolders === 1) return value;
  return `${value}/${maxHolders === Infinity ? 'read' : maxHolders}`;
}
