import { inspect } from 'node:util';
import type { LockKey } from '../common/errors.ts';

const MAX_KEY_BYTES = 4096;
const MAX_KEY_COUNT = 1000;

/** Validates a key or list of keys. Returns them deduplicated and sorted, in acquisition order. */
export function parseKeys(key: LockKey): string[] {
  if (!Array.isArray(key)) return [parseKey(key)];
  if (key.length === 0 || key.length > MAX_KEY_COUNT) {
    throw new RangeError(
      `key: a list has 1 to ${MAX_KEY_COUNT} keys, and this one has ${key.length}.`,
    );
  }
  // Spreading fills the holes that `map` would skip.
  const sorted = [...key].map(parseKey).sort();
  return sorted.filter((sortedKey, index) => index === 0 || sortedKey !== sorted[index - 1]);
}

/** Validates a single key. */
export function parseKey(key: unknown): string {
  if (typeof key !== 'string' || key === '') {
    throw new TypeError(
      `key: ${inspect(key)} is not a key. Write a non-empty string, like 'account:7'.`,
    );
  }
  // A UTF-16 code unit is at most three UTF-8 bytes, so a short key skips `byteLength`.
  if (key.length * 3 > MAX_KEY_BYTES && Buffer.byteLength(key) > MAX_KEY_BYTES) {
    throw new RangeError(
      `key: ${Buffer.byteLength(key)} bytes is over the limit of ${MAX_KEY_BYTES}. Shorten or hash it.`,
    );
  }
  return key;
}
