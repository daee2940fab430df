import { expect, it } from '@jest/globals';
import { AppFixture } from '../support/app-fixture.ts';
import { waitUntil } from '../../harness/wait-until.ts';

const fixture = new AppFixture();

it('stores a lock as one string with an expiry, under the prefix', async () => {
  const lock = (await fixture.createLockService({ keyPrefix: 'app:' })).getLock('report');
  expect(await lock.lock(5)).toBe(true);
  expect(await fixture.redis.client.get('app:report')).toBe(lock.value);
  expect((await fixture.redis.client.keys('*')).sort()).toEqual(['app:report', 'app:~lock:fence']);
  expect([await lock.unlock(), await lock.unlock()]).toEqual([true, false]);
  expect(await fixture.isLocked('app:report')).toBe(false);
});

it.each([
  [undefined, 300],
  [null, 300],
  [0, 300],
  [-1, 300],
  [{}, 300],
  [7.5, 7.5],
  [3600, 3600],
  ['10', 10],
  [{ ttl: '60d' }, 60 * 86_400],
])('gives lock(%p) a TTL of %p seconds', async (argument, seconds) => {
  await (await fixture.createLockService()).getLock('k').lock(argument);
  const remainingMs = await fixture.redis.client.pttl('k');
  expect(remainingMs).toBeLessThanOrEqual(seconds * 1000);
  expect(remainingMs).toBeGreaterThan(seconds * 1000 - 2000);
});

it('keeps the lock when a caller that failed to acquire it in the same millisecond unlocks', async () => {
  const locks = await fixture.createLockService();
  const [winner, loser] = [locks.getLock('k'), locks.getLock('k')];
  expect(await Promise.all([winner.lock(5), loser.lock(5)])).toEqual([true, false]);
  expect(await loser.unlock()).toBe(false);
  expect(await fixture.redis.client.get('k')).toBe(winner.value);
});

it('does not release the next holder when an expired lock is unlocked', async () => {
  const locks = await fixture.createLockService();
  const [first, next] = [locks.getLock('k'), locks.getLock('k')];
  await locks.ping();
  await first.lock(0.3);
  await waitUntil(() => next.lock(5));
  expect(fixture.logs.warn).toEqual([]);
  expect(await first.unlock()).toBe(false);
  expect(await fixture.redis.client.get('k')).toBe(next.value);
  expect(fixture.logs.warn).toEqual([expect.stringMatching(/"k".*expired/)]);
});

it.each([{}, { permits: 3 }])('is not reentrant with %p, and keeps its value', async (options) => {
  const lock = (await fixture.createLockService()).getLock('k');
  await lock.lock(options);
  const { value } = lock;
  expect(await lock.lock(options)).toBe(false);
  expect(lock.value).toBe(value);
  expect(await lock.unlock()).toBe(true);
  expect(await fixture.isLocked('k')).toBe(false);
});

it.each([
  ['k', {}],
  [['k', 'l'], {}],
  ['k', { mode: 'read' as const }],
])('can unlock but not lock %p %p with its value in another app', async (key, options) => {
  const lock = (await fixture.createLockService()).getLock(key);
  await lock.lock(options);
  const otherApp = await fixture.createLockService();
  expect(await otherApp.getLock(key, 'a wrong value').unlock()).toBe(false);
  const lockFromValue = otherApp.getLock(key, lock.value);
  expect(await lockFromValue.lock()).toBe(false);
  expect(await lockFromValue.unlock()).toBe(true);
  expect(await fixture.isLocked('k')).toBe(false);
});

it('does not wait at shutdown for a lock that another app unlocked', async () => {
  const locks = await fixture.createLockService({ shutdownTimeout: Infinity });
  const lock = locks.getLock('k');
  await lock.lock();
  expect(await (await fixture.createLockService()).getLock('k', lock.value).unlock()).toBe(true);
});

it.each([{}, { mode: 'read' as const }])(
  'excludes a SET NX client in both directions with %p',
  async (options) => {
    const locks = await fixture.createLockService();
    await fixture.holdKey('theirs');
    expect(await locks.tryAcquire('theirs', options)).toBeNull();
    await Promise.all([locks.tryAcquire('ours', options), locks.tryAcquire('ours', options)]);
    expect(await fixture.redis.client.set('ours', 'java', 'PX', 1000, 'NX')).toBeNull();
  },
);
