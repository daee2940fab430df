import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from '@jest/globals';
import { AppFixture } from '../support/app-fixture.ts';
import { STALE_TICKET_MS, measureDuration, waitForWaiterCount } from '../support/locks.ts';
import { TestProcess } from '../support/process.ts';
import { waitUntil } from '../../harness/wait-until.ts';

const fixture = new AppFixture();
const WAIT = { wait: '20s' };

async function startLockClient(): Promise<TestProcess> {
  const child = fixture.use(
    new TestProcess(new URL('apps/lock-client.ts', import.meta.url), { args: [fixture.redis.url] }),
  );
  await child.receive('ready');
  return child;
}

/** A token is the server time of the grant, so it excludes delays in the test process. */
const getGrantTime = (lease: { fencingToken: number }): number => lease.fencingToken / 1000;

it('skips killed waiters immediately, and a suspended process within 2 s', async () => {
  const locks = await fixture.createLockService();
  const [suspended, ...killed] = await Promise.all(Array.from({ length: 6 }, startLockClient));
  const first = await locks.acquire('k');
  for (const child of killed) child.send({ count: 1, ttl: '30s' });
  await waitForWaiterCount(locks, 'k', 5);
  const second = locks.acquire('k', WAIT);
  await waitForWaiterCount(locks, 'k', 6);
  suspended!.send({ count: 2000, ttl: '30s' });
  await waitForWaiterCount(locks, 'k', 2006);
  const third = locks.acquire('k', WAIT);
  await waitForWaiterCount(locks, 'k', 2007);
  suspended!.suspendProcess();
  await sleep(STALE_TICKET_MS);
  await Promise.all(killed.map((child) => child.kill()));
  await waitUntil(async () => (await fixture.redis.client.pubsub('CHANNELS')).length === 2);

  await first.release();
  expect(await fixture.redis.client.get('k')).toBe((await second).value);
  expect(await measureDuration(second)).toBeLessThan(500);
  await (await second).release();
  expect(await measureDuration(third)).toBeLessThan(2000);

  suspended!.resumeProcess();
  await waitForWaiterCount(locks, 'k', 2000);
  expect(suspended!.messages).toEqual(['ready']);
  await (await third).release();
  await suspended!.receive('locked');
}, 60_000);

it('hands off the lock of a killed holder within 100 ms of its expiry', async () => {
  const [locks, holder] = [await fixture.createLockService(), await startLockClient()];
  holder.send({ count: 1, ttl: '1500ms' });
  await holder.receive('locked');
  const next = locks.acquire('k', WAIT);
  await waitForWaiterCount(locks, 'k', 1);
  await holder.kill();
  const expiresAt = await fixture.redis.client.pexpiretime('k');
  const delayMs = getGrantTime(await next) - expiresAt;
  expect(delayMs).toBeGreaterThanOrEqual(0);
  expect(delayMs).toBeLessThan(100);
});

it('acquires a lock within 250 ms of a SET NX client deleting it', async () => {
  const locks = await fixture.createLockService();
  await fixture.holdKey('k');
  const next = locks.acquire('k', WAIT);
  await waitForWaiterCount(locks, 'k', 1);
  await fixture.deleteKey('k');
  const deletedAt = Date.now();
  expect(getGrantTime(await next) - deletedAt).toBeLessThan(250);
});

it('keeps the queue order of live waiters beyond the TTL of the queue', async () => {
  const apps = [await fixture.createLockService(), await fixture.createLockService()];
  const lease = await apps[0]!.acquire('k');
  const order: number[] = [];
  const calls: Promise<unknown>[] = [];
  for (let i = 0; i < 4; i++) {
    calls.push(apps[i % 2]!.withLock('k', () => order.push(i), WAIT));
    await waitForWaiterCount(apps[0]!, 'k', i + 1);
  }
  await sleep((await fixture.redis.client.pttl('~lock:ledger:k')) + 1000);
  await lease.release();
  await Promise.all(calls);
  expect(order).toEqual([0, 1, 2, 3]);
});

it('leaks no per-lock key in Redis when the holder and all waiters are killed', async () => {
  const [locks, child] = [await fixture.createLockService(), await startLockClient()];
  child.send({ count: 5, ttl: '1s' });
  await waitForWaiterCount(locks, 'k', 4);
  await child.kill();
  await waitUntil(async () => (await fixture.redis.client.dbsize()) === 1);
  expect(await fixture.redis.client.keys('*')).toEqual(['~lock:fence']);
});

it('leaks no Redis keys or heap memory over a million keys', async () => {
  await using child = new TestProcess<{ growthBytes: number }>(
    new URL('apps/churn.ts', import.meta.url),
    {
      args: [fixture.redis.url],
      execArgv: ['--expose-gc'],
    },
  );
  const { growthBytes } = await child.receive(undefined, { timeoutMs: 110_000 });
  expect(growthBytes).toBeLessThan(1_000_000);
  expect(await fixture.redis.client.keys('*')).toEqual(['~lock:fence']);
  expect(await child.exited).toMatchObject({ code: 0 });
}, 120_000);
