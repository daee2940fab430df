import { beforeEach, expect, it } from '@jest/globals';
import { type LockEvent, LockHeldError, LockService } from '../../lib/index.ts';
import { AppFixture } from '../support/app-fixture.ts';

const fixture = new AppFixture();
let locks: LockService;

beforeEach(async () => {
  locks = (await fixture.startApp()).get(LockService);
});

it('runs a callback under a lock, and passes it the lease', async () => {
  const result = await locks.withLock('a', async (lease) => {
    expect(locks.currentLease).toBe(lease);
    expect(await fixture.redis.client.get('a')).toBe(lease.value);
    return 'done';
  });
  expect(result).toBe('done');
  expect(locks.currentLease).toBeUndefined();
  expect(await fixture.isLocked('a')).toBe(false);
});

it('excludes every acquire method while a lease is held', async () => {
  {
    await using lease = await locks.acquire('a', { ttl: '2m' });
    expect(await fixture.redis.client.pttl('a')).toBeGreaterThan(100_000);
    expect(await locks.tryAcquire('a')).toBeNull();
    expect(await locks.getLock('a').lock(5)).toBe(false);
    await expect(locks.acquire('a')).rejects.toThrow(LockHeldError);
    await expect(locks.withLock('a', () => 'ran')).rejects.toThrow(LockHeldError);
    expect(lease.held).toBe(true);
  }
  expect(await fixture.isLocked('a')).toBe(false);
});

it("lets another app unlock with the holder's lock value", async () => {
  const lock = locks.getLock('a');
  expect(await lock.lock(60)).toBe(true);
  const otherLocks = (await fixture.startApp()).get(LockService);
  expect(await otherLocks.getLock('a', lock.value).unlock()).toBe(true);
  expect(await fixture.isLocked('a')).toBe(false);
});

it('reports a held lock with inspect, and deletes it with forceRelease', async () => {
  const lease = await locks.acquire('a');
  expect(await locks.inspect('a')).toMatchObject({ mode: 'write', waiting: 0 });
  expect(await locks.forceRelease('a')).toBe(true);
  expect(await locks.inspect('a')).toBeNull();
  expect(await lease.release()).toBe(false);
});

it('resolves ping, and emits acquired and released events', async () => {
  const events: LockEvent[] = [];
  locks.events$.subscribe((event) => events.push(event));
  await locks.ping();
  await locks.withLock('a', () => {});
  expect(events.map((event) => event.type)).toEqual(['acquired', 'released']);
});

it('rejects instead of throwing synchronously for invalid arguments', async () => {
  await expect(locks.withLock('a', () => {}, { ttl: 5000 })).rejects.toThrow('ttl: 5000');
  await expect(locks.withLock('a', { ttl: 5 } as never)).rejects.toThrow('is not a function');
  await expect(locks.acquire('a', { wait: 5 })).rejects.toThrow('wait: 5');
  await expect(locks.tryAcquire('a', { permits: 0 })).rejects.toThrow('permits: 0');
  await expect(locks.inspect('')).rejects.toThrow('key:');
  await expect(locks.forceRelease('')).rejects.toThrow('key:');
});
