import { getEventListeners, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeEach, describe, expect, it } from '@jest/globals';
import { LockHeldError, LockLostError, LockService, MemoryLockStore } from '../../lib/index.ts';
import { AppFixture } from '../support/app-fixture.ts';
import { measureDuration, waitForWaiterCount } from '../support/locks.ts';
import { waitUntil } from '../../harness/wait-until.ts';

const fixture = new AppFixture();
const READ = { mode: 'read' } as const;
const WAIT = { wait: '20s' };

describe.each(['memory', 'Redis'])('the %s store', (storeType) => {
  let appA: LockService;
  let appB: LockService;

  beforeEach(async () => {
    const options = storeType === 'memory' ? { store: new MemoryLockStore() } : {};
    [appA, appB] = [
      await fixture.createLockService(options),
      await fixture.createLockService(options),
    ];
    await Promise.all([appA.ping(), appB.ping()]);
  });

  it('has one holder at a time, with increasing fencing tokens', async () => {
    const first = await appA.acquire('k', { ttl: '10s' });
    const heldError = await appB.acquire('k').catch((error: unknown) => error);
    expect(heldError).toBeInstanceOf(LockHeldError);
    expect(Math.ceil((heldError as LockHeldError).retryAfterMs / 5000)).toBe(2);
    expect([await first.release(), await first.release()]).toEqual([true, false]);
    const { fencingToken } = await appB.acquire('k');
    expect(Number.isSafeInteger(fencingToken) && fencingToken > first.fencingToken).toBe(true);
  });

  it('extends a lease, and never shortens it', async () => {
    const lease = await appA.acquire('k', { ttl: '5s', renew: false });
    await lease.extend('1m');
    await lease.extend('1s');
    expect((await appB.inspect('k'))!.holders[0]!.remainingMs).toBeGreaterThan(50_000);
  });

  it('grants waiters in FIFO order across apps', async () => {
    const lease = await appA.acquire('k');
    const order: number[] = [];
    const calls: Promise<unknown>[] = [];
    for (const [index, locks] of [appA, appB, appB, appA, appB, appA].entries()) {
      calls.push(locks.withLock('k', () => order.push(index), WAIT));
      await waitForWaiterCount(appA, 'k', index + 1);
    }
    await lease.release();
    await Promise.all(calls);
    expect(order).toEqual([0, 1, 2, 3, 4, 5]);
  });

  it('gives a lease its full ttl after a wait longer than the ttl', async () => {
    await appA.acquire('k', { ttl: '1700ms', renew: false });
    const lease = await appB.acquire('k', { ttl: '1500ms', renew: false, ...WAIT });
    expect(lease.held).toBe(true);
    expect((await appA.inspect('k'))!.holders[0]!.remainingMs).toBeGreaterThan(1000);
  });

  it('ends a wait on timeout or abort, and removes the waiter from the queue', async () => {
    await appA.acquire('k');
    const timedOut = appB.acquire('k', { wait: '100ms' });
    expect(await measureDuration(timedOut)).toBeGreaterThanOrEqual(99);
    await expect(timedOut).rejects.toBeInstanceOf(LockHeldError);

    const controller = new AbortController();
    const aborted = appB.acquire('k', { wait: Infinity, signal: controller.signal });
    await waitForWaiterCount(appA, 'k', 1);
    controller.abort('no longer needed');
    await expect(aborted).rejects.toBe('no longer needed');
    await waitForWaiterCount(appA, 'k', 0);
    await expect(appB.acquire('free', { signal: controller.signal })).rejects.toBe(
      'no longer needed',
    );
  });

  it('rejects every waiter when a shared AbortSignal aborts, and leaks no listener', async () => {
    const controller = new AbortController();
    const { signal } = controller;
    await appB.withLock('free', () => {}, { ...WAIT, signal });
    expect(getEventListeners(signal, 'abort')).toEqual([]);

    const [lease] = [await appA.acquire('first'), await appA.acquire('k')];
    const grantedCall = appB.withLock('first', () => 'ran', { ...WAIT, signal });
    const abortedCalls = Array.from({ length: 20 }, () =>
      appB.acquire('k', { ...WAIT, signal }).catch((reason: unknown) => reason),
    );
    await waitForWaiterCount(appA, 'k', 20);
    await lease.release();
    expect(await grantedCall).toBe('ran');
    controller.abort('enough');
    expect(new Set(await Promise.all(abortedCalls))).toEqual(new Set(['enough']));
    await waitForWaiterCount(appA, 'k', 0);
  });

  it('hands the lock to the next waiter when a grant races with an abort', async () => {
    for (let round = 0; round < 20; round++) {
      const lease = await appA.acquire('k');
      const controller = new AbortController();
      const first = appB
        .withLock('k', () => {}, { ...WAIT, signal: controller.signal })
        .catch(() => {});
      const second = appB.withLock('k', () => 'ran', WAIT);
      await waitForWaiterCount(appA, 'k', 2);
      const released = lease.release();
      if (round % 2) await released;
      controller.abort();
      await first;
      expect(await second).toBe('ran');
      expect(await appA.inspect('k')).toBeNull();
    }
  });

  it('shares a lock among readers, and blocks later readers behind a waiting writer', async () => {
    const readers = [await appA.acquire('k', READ), await appB.acquire('k', READ)];
    expect(await appB.tryAcquire('k')).toBeNull();
    const writer = appB.acquire('k', WAIT);
    await waitForWaiterCount(appA, 'k', 1);
    expect(await appA.tryAcquire('k', READ)).toBeNull();
    const laterReaders = Promise.all([
      appA.acquire('k', { ...READ, ...WAIT }),
      appB.acquire('k', { ...READ, ...WAIT }),
    ]);
    await waitForWaiterCount(appA, 'k', 3);
    for (const reader of readers) await reader.release();
    await (await writer).release();
    await laterReaders;
    expect(await appA.inspect('k')).toMatchObject({ mode: 'read', holders: [{}, {}], waiting: 0 });
  });

  it('does not starve a writer while readers arrive continuously', async () => {
    let hasWritten = false;
    const runReader = async () => {
      while (!hasWritten) await appA.withLock('k', () => sleep(3), { ...READ, ...WAIT });
    };
    const readers = Promise.all([runReader(), sleep(1).then(runReader), sleep(2).then(runReader)]);
    await waitUntil(() => appB.inspect('k'));
    const holders = await appB.withLock('k', async () => (await appB.inspect('k'))!.holders, WAIT);
    hasWritten = true;
    await readers;
    expect(holders).toHaveLength(1);
  });

  it('gives each reader its own expiry', async () => {
    const longLease = await appA.acquire('k', { ...READ, ttl: '5s' });
    await appB.acquire('k', { ...READ, ttl: '300ms', renew: false });
    await waitUntil(async () => {
      await longLease.extend();
      return (await appA.inspect('k'))!.holders.length === 1;
    });
    expect((await appA.inspect('k'))!.holders).toEqual([
      { owner: longLease.value, remainingMs: expect.any(Number) },
    ]);
    expect(await appB.tryAcquire('k')).toBeNull();
  });

  it('grants five of twenty requests for a semaphore with five permits', async () => {
    const leases = await Promise.all(
      Array.from({ length: 20 }, () => appA.tryAcquire('k', { permits: 5 })),
    );
    expect(leases.filter(Boolean)).toHaveLength(5);
  });

  it('respects the limit of every holder when callers pass different permits', async () => {
    const lowLimitLease = await appA.acquire('k', { permits: 2 });
    await appB.acquire('k', { permits: 5 });
    for (const options of [{ permits: 5 }, READ, {}])
      expect(await appB.tryAcquire('k', options)).toBeNull();
    await lowLimitLease.release();
    await appB.acquire('k', { permits: 5 });
    expect(await appB.tryAcquire('k', { permits: 2 })).toBeNull();
    expect(await appB.tryAcquire('k', { permits: 5 })).not.toBeNull();
  });

  it('gives distinct tokens to readers that are granted together, and greater tokens to later holders', async () => {
    const writer = await appA.acquire('k');
    const waiting = Array.from({ length: 50 }, () => appB.acquire('k', { ...READ, ...WAIT }));
    await waitForWaiterCount(appA, 'k', 50);
    await writer.release();
    const readers = await Promise.all(waiting);
    await Promise.all(readers.map((reader) => reader.release()));
    const tokens = [writer, ...readers, await appA.acquire('k')].map((lease) => lease.fencingToken);
    expect(new Set(tokens).size).toBe(52);
    expect([Math.min(...tokens), Math.max(...tokens)]).toEqual([tokens[0], tokens.at(-1)]);
  });

  it('acquires a list of up to 1,000 keys atomically', async () => {
    const keys = Array.from({ length: 1000 }, (_, i) => `k${i}`);
    const last = await appA.acquire('k999');
    expect(await appB.tryAcquire(keys)).toBeNull();
    expect(await appB.inspect('k0')).toBeNull();
    await last.release();
    await appB.withLock(keys, async () => expect(await appA.tryAcquire('k500')).toBeNull());
    expect(await appA.inspect('k500')).toBeNull();
  });

  it('does not deadlock on lists in opposite orders, or with a duplicate key', async () => {
    const tokens: number[] = [];
    let activeCount = 0;
    const calls = Array.from({ length: 40 }, (_, i) =>
      (i % 2 ? appA : appB).withLock(
        i % 3 ? ['x', 'y'] : ['y', 'x', 'y'],
        async ({ fencingToken }) => {
          expect(++activeCount).toBe(1);
          tokens.push(fencingToken);
          await sleep(1);
          activeCount--;
        },
        WAIT,
      ),
    );
    await Promise.all(calls);
    expect(tokens).toEqual(tokens.toSorted((x, y) => x - y));
    expect([await appA.inspect('x'), await appA.inspect('y')]).toEqual([null, null]);
  });

  it('renews the first keys of a list while it waits, and releases them on abort or timeout', async () => {
    const last = await appA.acquire('y');
    const controller = new AbortController();
    const cancelled = appB.acquire(['x', 'y'], { ...WAIT, signal: controller.signal });
    await waitForWaiterCount(appA, 'y', 1);
    controller.abort();
    await expect(cancelled).rejects.toMatchObject({ name: 'AbortError' });
    await waitUntil(async () => (await appA.inspect('x')) === null);
    expect(await appB.tryAcquire(['x', 'y'], { wait: '30ms' })).toBeNull();
    expect(await appA.inspect('x')).toBeNull();

    const longWait = appB.acquire(['x', 'y'], { ...WAIT, ttl: '600ms' });
    await sleep(900);
    await last.release();
    expect((await longWait).held).toBe(true);
  });

  it('keeps a key until holdAtLeast, without making the call wait', async () => {
    await appA.withLock('k', () => {}, { holdAtLeast: '1h', ttl: '1s' });
    expect((await appB.inspect('k'))!.holders[0]!.remainingMs).toBeGreaterThan(3_500_000);
    const startedAt = performance.now();
    await appA.withLock('brief', () => {}, { holdAtLeast: '200ms' });
    await appB.acquire('brief', WAIT);
    expect(performance.now() - startedAt).toBeGreaterThanOrEqual(198);
  });

  it('aborts the signal of a hung holder, then frees its lock at holdAtMost', async () => {
    const startedAt = performance.now();
    const lease = await appA.acquire('k', { ttl: '600ms', holdAtMost: '1s' });
    const { signal } = lease;
    await appB.acquire('k', WAIT);
    expect(performance.now() - startedAt).toBeGreaterThanOrEqual(995);
    expect((signal.reason as Error).message).toContain('holdAtMost');
  });

  it('notifies a holder within 1 s of forceRelease or of an unlock by value', async () => {
    const [forced, unlocked] = [await appA.acquire('forced'), await appA.acquire('unlocked')];
    const losses = Promise.all([forced, unlocked].map(({ signal }) => once(signal, 'abort')));
    await Promise.all([
      appB.forceRelease('forced'),
      appB.getLock('unlocked', unlocked.value).unlock(),
    ]);
    expect(await measureDuration(losses)).toBeLessThan(1000);
  });

  it('rejects every call after the app has closed', async () => {
    const app = await fixture.startApp({
      lock: storeType === 'memory' ? { redis: undefined, store: new MemoryLockStore() } : {},
    });
    const locks = app.get(LockService);
    await app.close();
    for (const call of [
      locks.withLock('k', () => 'ran'),
      locks.inspect('k'),
      locks.forceRelease('k'),
      locks.ping(),
    ]) {
      await expect(call).rejects.toThrow('the app has closed');
    }
  });

  it('reports the holder in inspect, and hands a force-released lock to the next waiter', async () => {
    expect([await appA.inspect('k'), await appA.forceRelease('k')]).toEqual([null, false]);
    const lease = await appA.acquire('k', { ttl: '3s' });
    const lost = once(lease.signal, 'abort');
    const next = appB.acquire('k', WAIT);
    await waitForWaiterCount(appA, 'k', 1);
    expect(await appB.inspect('k')).toMatchObject({
      mode: 'write',
      holders: [{ owner: expect.stringContaining(`:${process.pid}:`) }],
    });
    expect(await appB.forceRelease('k')).toBe(true);
    expect((await next).fencingToken).toBeGreaterThan(lease.fencingToken);
    await lost;
    expect(lease.signal.reason).toBeInstanceOf(LockLostError);
  });
});
