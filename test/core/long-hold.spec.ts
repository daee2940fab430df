import { afterEach, beforeEach, expect, it, jest } from '@jest/globals';
import type { ActiveLease } from '../../lib/core/active-lease.ts';
import { DEFAULT_SETTINGS } from '../../lib/core/lock-options.ts';
import { Locker } from '../../lib/core/locker.ts';
import { MemoryLockStore } from '../../lib/index.ts';

beforeEach(() => void jest.useFakeTimers());
afterEach(() => void jest.useRealTimers());

function createLocker(): { locker: Locker; warnings: string[] } {
  const warnings: string[] = [];
  const logger = { log() {}, error() {}, warn: (message: string) => warnings.push(message) };
  const locker = new Locker(new MemoryLockStore(), {
    ttlMs: 30_000,
    logger,
    defaultOnHeld: 'skip',
  });
  return { locker, warnings };
}

it('warns once about a long hold, and does not exempt the lease from the shutdown wait', async () => {
  const { locker, warnings } = createLocker();
  const callback = async (lease: ActiveLease) => {
    await jest.advanceTimersByTimeAsync(20 * 60_000);
    return lease.isIndefinite;
  };
  expect(await locker.runWithLock('report', callback, DEFAULT_SETTINGS)).toBe(false);
  expect(warnings).toEqual([expect.stringContaining('"report" has been held for')]);
});

it('does not warn about an indefinite lease that was acquired in a scope', async () => {
  const { locker, warnings } = createLocker();
  const callback = async (lease: ActiveLease) => {
    lease.markIndefinite();
    await jest.advanceTimersByTimeAsync(20 * 60_000);
  };
  await locker.runInScope(() => locker.runWithLock('stream', callback, DEFAULT_SETTINGS));
  expect(warnings).toEqual([]);
});
