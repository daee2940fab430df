import type { Key } from '../adapters/lock-adapter.ts';

export interface KeyOptions {
  /** The prefix of every key. */
  prefix?: string;
  /** If set, each lock is a multi-key lock with this number of keys. */
  keysPerLock?: number;
  /** Whether all callers use the same key. */
  isShared?: boolean;
}

let keyCount = 0;

/** Returns a generator of keys that are unique within this process, unless `isShared` is set. */
export function createKeyGenerator({
  prefix = 'order:',
  keysPerLock,
  isShared,
}: KeyOptions): () => Key {
  const generateKey = () => prefix + (isShared ? 'shared' : keyCount++);
  return keysPerLock ? () => Array.from({ length: keysPerLock }, generateKey) : generateKey;
}
