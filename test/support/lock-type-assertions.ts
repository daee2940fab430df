import { expect } from '@jest/globals';
import type { LockOptions, LockService } from '../../lib/index.ts';
import { waitForWaiterCount } from './locks.ts';
import { SLOW_POLLING } from './topology-fixture.ts';

/** Acquires each lock type in `first`, and expects mutual exclusion and a handoff to `second`. */
export async function expectAllLockTypes(first: LockService, second: LockService): Promise<void> {
  const expectHandoff = async (
    key: string,
    holderCount: number,
    holderOptions: LockOptions,
    waiterOptions: LockOptions,
  ) => {
    const leases = await Promise.all(
      Array.from({ length: holderCount }, () => first.acquire(key, holderOptions)),
    );
    expect((await second.inspect(key))?.holders).toHaveLength(holderCount);
    expect(await second.tryAcquire(key, waiterOptions)).toBeNull();
    const waiting = second.acquire(key, { ...waiterOptions, wait: '20s' });
    await waitForWaiterCount(first, key, 1, SLOW_POLLING);
    for (const lease of leases) {
      await lease.extend('1m');
      expect(await lease.release()).toBe(true);
    }
    const successor = await waiting;
    for (const lease of leases) expect(successor.fencingToken).toBeGreaterThan(lease.fencingToken);
    expect(await successor.release()).toBe(true);
    expect(await first.inspect(key)).toBeNull();
  };
  await expectHandoff('exclusive', 1, {}, {});
  await expectHandoff('document', 3, { mode: 'read' }, {});
  await expectHandoff('pool', 2, { permits: 2 }, { permits: 2 });

  const multiKeyLease = await first.acquire(['a', 'b', 'c']);
  expect(await second.tryAcquire(['c', 'd'])).toBeNull();
  const waiting = second.acquire(['d', 'c'], { wait: '20s' });
  await waitForWaiterCount(first, 'c', 1, SLOW_POLLING);
  await multiKeyLease.release();
  const successor = await waiting;
  expect(successor.fencingToken).toBeGreaterThan(multiKeyLease.fencingToken);
  expect(await successor.release()).toBe(true);

  const lock = first.getLock('classic');
  expect(await lock.lock(30)).toBe(true);
  expect(await second.getLock('classic').lock(30)).toBe(false);
  expect(await second.getLock('classic', lock.value).unlock()).toBe(true);

  await first.acquire('stuck');
  expect(await second.forceRelease('stuck')).toBe(true);
  expect(await second.inspect('stuck')).toBeNull();
}
