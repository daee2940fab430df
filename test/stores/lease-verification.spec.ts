import { once } from 'node:events';
import { expect, it } from '@jest/globals';
import type { LockOptions, LockService } from '../../lib/index.ts';
import { AppFixture } from '../support/app-fixture.ts';
import { measureDuration } from '../support/locks.ts';

const fixture = new AppFixture();

function acquireLeases(locks: LockService, count: number, options?: LockOptions) {
  return Promise.all(Array.from({ length: count }, (_, i) => locks.acquire(`k${i}`, options)));
}

it.each<[string, (other: LockService, value: string) => Promise<unknown>]>([
  ['DEL', () => fixture.deleteKey('k')],
  ['FLUSHALL', () => fixture.redis.client.flushall()],
  ['forceRelease', (other) => other.forceRelease('k')],
  ['an unlock by value', (other, value) => other.getLock('k', value).unlock()],
])('notifies every type of holder within 1 s of %s', async (_name, removeKey) => {
  const [locks, other] = [await fixture.createLockService(), await fixture.createLockService()];
  for (const options of [{}, { renew: false }, { mode: 'read' }] as const) {
    const lease = await locks.acquire('k', options);
    if (options.mode) await other.acquire('k', options);
    const loss = once(lease.signal, 'abort');
    await removeKey(other, lease.value);
    expect(await measureDuration(loss)).toBeLessThan(1000);
  }
});

it('notifies 1,000 holders within 1 s', async () => {
  const leases = await acquireLeases(await fixture.createLockService(), 1000);
  const losses = Promise.all(leases.map(({ signal }) => once(signal, 'abort')));
  await fixture.redis.client.flushall();
  expect(await measureDuration(losses)).toBeLessThan(1000);
});

it('verifies at most 1,000 leases per interval, in round-robin order', async () => {
  const locks = await fixture.createLockService();
  const leases = await acquireLeases(locks, 3000, { ttl: '5m' });
  const losses = leases.map(({ signal }) => once(signal, 'abort'));
  await fixture.redis.client.flushall();
  await Promise.race(losses);
  expect(await measureDuration(Promise.all(losses))).toBeGreaterThan(600);
});
