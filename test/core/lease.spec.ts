import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it, jest } from '@jest/globals';
import { tap } from 'rxjs';
import { type LockEvent, LockHeldError, LockLostError, MemoryLockStore } from '../../lib/index.ts';
import { AppFixture } from '../support/app-fixture.ts';
import { blockEventLoop } from '../support/locks.ts';
import { waitUntil } from '../../harness/wait-until.ts';

const fixture = new AppFixture();

it('renews a few times per ttl while a callback runs for five times the ttl', async () => {
  const [locks, competitor] = [
    await fixture.createLockService(),
    await fixture.createLockService(),
  ];
  await locks.ping();
  await fixture.redis.client.config('RESETSTAT');
  await locks.withLock(
    'k',
    async () => {
      const endsAt = performance.now() + 2500;
      while (performance.now() < endsAt)
        expect(await sleep(50).then(() => competitor.tryAcquire('k'))).toBeNull();
    },
    { ttl: '500ms' },
  );
  const renewalMatch = /cmdstat_pexpire:calls=(\d+)/.exec(
    await fixture.redis.client.info('commandstats'),
  );
  expect(Number(renewalMatch![1])).toBeLessThanOrEqual(5 * 5);
});

it('never recreates a key that another app has since locked and unlocked', async () => {
  const [locks, competitor] = [
    await fixture.createLockService(),
    await fixture.createLockService(),
  ];
  const lease = await locks.acquire('k', { ttl: '1500ms' });
  await fixture.deleteKey('k');
  await competitor.withLock('k', () => {});
  await once(lease.signal, 'abort');
  expect(lease.signal.reason).toBeInstanceOf(LockLostError);
  await expect(lease.extend()).rejects.toBeInstanceOf(LockLostError);
  expect([lease.held, await fixture.isLocked('k'), await lease.release()]).toEqual([
    false,
    false,
    false,
  ]);
});

it('releases with a renewal in flight, without a false loss or a leaked key', async () => {
  const proxy = await fixture.startProxy();
  const lease = await (
    await fixture.createLockService({ redis: proxy.url })
  ).acquire('k', { ttl: '3s' });
  const { signal } = lease;
  proxy.pauseTraffic('requests');
  await waitUntil(() =>
    proxy.connections.some((connection) => connection.requests.pending.includes(lease.value)),
  );
  const released = lease.release();
  proxy.flushTraffic();
  expect(await released).toBe(true);
  expect([signal.aborted, await fixture.isLocked('k'), fixture.logs.warn]).toEqual([
    false,
    false,
    [],
  ]);
});

it('reports a loss, with the result, when the event loop was blocked past the ttl', async () => {
  const locks = await fixture.createLockService();
  await locks.ping();
  const call = locks.withLock(
    'k',
    (lease) => {
      blockEventLoop(350);
      return lease.held;
    },
    { ttl: '300ms' },
  );
  await expect(call).rejects.toBeInstanceOf(LockLostError);
  await expect(call).rejects.toMatchObject({ key: 'k', result: false });
});

describe('await using', () => {
  it('rejects with LockLostError if the lease was lost', async () => {
    const locks = await fixture.createLockService();
    const runBlock = async () => {
      await using _lease = await locks.acquire('k');
      await fixture.deleteKey('k');
    };
    await expect(runBlock()).rejects.toBeInstanceOf(LockLostError);
  });

  it('does not report a loss again after release()', async () => {
    await using lease = await (await fixture.createLockService()).acquire('k');
    await fixture.deleteKey('k');
    expect(await lease.release()).toBe(false);
  });
});

it('rejects with the error of the callback even if the lease was lost', async () => {
  const failure = new Error('the work failed');
  const call = (await fixture.createLockService()).withLock('k', async () => {
    await fixture.deleteKey('k');
    throw failure;
  });
  await expect(call).rejects.toBe(failure);
});

it('holds a lease whose ttl exceeds the maximum timer delay', async () => {
  await using lease = await (await fixture.createLockService()).acquire('k', { ttl: '400d' });
  await sleep(30);
  expect(lease.held).toBe(true);
  expect(await fixture.redis.client.ttl('k')).toBeGreaterThan(399 * 86_400);
});

describe('under fake timers, on the memory store', () => {
  async function createServiceWithFakeTimers() {
    const locks = await fixture.createLockService({ store: new MemoryLockStore() });
    jest.useFakeTimers();
    fixture.closeAfterTest({ close: () => jest.useRealTimers() });
    return locks;
  }

  it('expires a fixed lease, and hands it to a waiter', async () => {
    const locks = await createServiceWithFakeTimers();
    const lease = await locks.acquire('k', { ttl: '1h', renew: false });
    const next = locks.withLock('k', () => [lease.signal.aborted, performance.now()], {
      wait: '2h',
    });
    await jest.advanceTimersByTimeAsync(3_700_000);
    expect(await next).toEqual([true, 3_600_000]);
  });

  it('renews after the timers are cleared or switched between real and fake', async () => {
    const locks = await fixture.createLockService({ store: new MemoryLockStore() });
    fixture.closeAfterTest({ close: () => jest.useRealTimers() });
    // The ttl is long enough that the first timer of every lease falls in the same bucket.
    const acquireLease = () => locks.acquire('k', { ttl: '10d' });
    const isHeldAfterTtl = async () => {
      await using lease = await acquireLease();
      await jest.advanceTimersByTimeAsync(11 * 86_400_000);
      return lease.held;
    };

    await (await acquireLease()).release();
    jest.useFakeTimers();
    expect(await isHeldAfterTtl()).toBe(true);

    jest.clearAllTimers();
    await (await acquireLease()).release();
    jest.clearAllTimers();
    expect(await isHeldAfterTtl()).toBe(true);
  });

  it('renews a 100 ms lease a few times per ttl', async () => {
    const store = new MemoryLockStore();
    const createClaimSpy = jest.spyOn(store, 'createClaim');
    const locks = await fixture.createLockService({ store });
    jest.useFakeTimers();
    fixture.closeAfterTest({ close: () => jest.useRealTimers() });
    await using lease = await locks.acquire('k', { ttl: '100ms' });
    const renewSpy = jest.spyOn(
      createClaimSpy.mock.results[0]!.value as ReturnType<typeof store.createClaim>,
      'renew',
    );
    await jest.advanceTimersByTimeAsync(1000);
    expect(lease.held).toBe(true);
    expect(renewSpy.mock.calls.length).toBeLessThanOrEqual(45);
  });

  it('warns once when a lease is held for over ten ttls and five minutes', async () => {
    const locks = await createServiceWithFakeTimers();
    await using lease = await locks.acquire('k', { ttl: '10s' });
    await jest.advanceTimersByTimeAsync(299_000);
    expect(fixture.logs.warn).toEqual([]);
    await jest.advanceTimersByTimeAsync(900_000);
    expect(fixture.logs.warn).toEqual([expect.stringContaining('holdAtMost')]);
    expect(lease.held).toBe(true);
  });

  it('rejects a wait immediately at 100,000 waiters, and accepts one after the queue drains', async () => {
    const locks = await createServiceWithFakeTimers();
    const lease = await locks.acquire('k');
    const waits = Array.from({ length: 100_000 }, () => locks.tryAcquire('k', { wait: '1s' }));
    await expect(locks.acquire('k', { wait: '1s' })).rejects.toThrow('100,000 waiters');
    await jest.advanceTimersByTimeAsync(2000);
    expect(new Set(await Promise.all(waits))).toEqual(new Set([null]));
    await lease.release();
    expect(await locks.withLock('k', () => 'ran', { wait: '1s' })).toBe('ran');
  });
});

describe('events$', () => {
  it('emits an event with durations for each outcome', async () => {
    const proxy = await fixture.startProxy();
    const locks = await fixture.createLockService({ redis: proxy.url, timeout: '1s' });
    const events: LockEvent[] = [];
    locks.events$.subscribe((event) => events.push(event));
    const lease = await locks.acquire('a');
    await expect(locks.acquire('a', { wait: '50ms' })).rejects.toBeInstanceOf(LockHeldError);
    await lease.release();
    await locks.withLock('b', () => fixture.deleteKey('b')).catch(() => {});
    proxy.refuseConnections();
    await locks.acquire('c').catch(() => {});

    expect(events.map(({ type, key }) => `${type} ${String(key)}`)).toEqual([
      'acquired a',
      'held a',
      'released a',
      'acquired b',
      'lost b',
      'unavailable c',
    ]);
    expect((events[1] as { waitMs: number }).waitMs).toBeGreaterThanOrEqual(50);
    expect((events[2] as { holdMs: number }).holdMs).toBeGreaterThanOrEqual(50);
  });

  it('logs an error thrown by a subscriber without affecting the lock or the process', async () => {
    const locks = await fixture.createLockService();
    const throwError = (): never => {
      throw new Error('broken');
    };
    locks.events$.subscribe(throwError);
    locks.events$.pipe(tap(throwError)).subscribe();
    expect(await locks.withLock('k', () => 'ran')).toBe('ran');
    await waitUntil(() => fixture.logs.error.length === 3);
    expect(await fixture.isLocked('k')).toBe(false);
  });
});
