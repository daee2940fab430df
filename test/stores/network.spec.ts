import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { NotFoundException } from '@nestjs/common';
import { expect, it } from '@jest/globals';
import {
  LockLostError,
  LockUnavailableError,
  type RedisLockModuleOptions,
} from '../../lib/index.ts';
import type { TcpProxy } from '../../harness/redis/proxy.ts';
import { AppFixture, Barrier } from '../support/app-fixture.ts';
import {
  blockEventLoop,
  STALE_TICKET_MS,
  measureDuration,
  waitForWaiterCount,
} from '../support/locks.ts';
import { waitUntilReady } from '../support/topology-fixture.ts';
import { waitUntil } from '../../harness/wait-until.ts';

const fixture = new AppFixture();
const OUTAGE_FAULTS = ['blackholeTraffic', 'refuseConnections'] as const;
/** The delay that CPU load may add to a documented deadline. */
const TOLERANCE_MS = 400;

async function startProxiedApp(options?: RedisLockModuleOptions) {
  const proxy = await fixture.startProxy();
  const locks = await fixture.createLockService({ redis: proxy.url, timeout: '1s', ...options });
  await waitUntilReady(locks);
  return { proxy, locks };
}

/** Lets the request reach Redis, then drops its reply and closes the connection. */
async function runWithLostReply<T>(
  proxy: TcpProxy,
  sendRequest: () => Promise<T>,
  isApplied: () => Promise<boolean>,
) {
  proxy.dropTraffic('replies');
  const result = sendRequest();
  await waitUntil(isApplied);
  proxy.closeConnections();
  await proxy.clearFaults();
  return result;
}

it.each(OUTAGE_FAULTS)('aborts the signal before the key expires under %s', async (fault) => {
  const { proxy, locks } = await startProxiedApp();
  const call = locks.withLock(
    'k',
    async ({ signal }) => {
      proxy[fault]();
      await once(signal, 'abort');
      return performance.timeOrigin + performance.now();
    },
    { ttl: '3s' },
  );
  await waitUntil(() => fixture.isLocked('k'));
  const expiresAt = await fixture.redis.client.pexpiretime('k');
  const error = (await call.catch((cause: unknown) => cause)) as LockLostError;
  expect(error).toBeInstanceOf(LockLostError);
  expect(error.result).toBeLessThan(expiresAt);
});

it.each(OUTAGE_FAULTS)('reports %s within the timeout, and leaks no key', async (fault) => {
  const { proxy, locks } = await startProxiedApp();
  proxy[fault]();
  const calls = [
    locks.tryAcquire('k'),
    locks.getLock('k').lock(),
    locks.acquire('k', { wait: '1m' }),
    locks.inspect('k'),
    locks.ping(),
  ];
  expect(Math.max(...(await Promise.all(calls.map(measureDuration))))).toBeLessThan(
    1000 + TOLERANCE_MS,
  );
  for (const call of calls) await expect(call).rejects.toBeInstanceOf(LockUnavailableError);
  await proxy.clearFaults();
  await waitUntilReady(locks);
  await waitUntil(() => proxy.connections.every((connection) => !connection.isClientClosed));
  expect(await fixture.redis.client.keys('*')).toEqual(['~lock:fence']);
});

it('reports an outage, not "held", to a waiter that times out during the outage', async () => {
  const { proxy, locks } = await startProxiedApp();
  await fixture.holdKey('k');
  const call = locks.tryAcquire('k', { wait: '1s' });
  await waitForWaiterCount(locks, 'k', 1);
  proxy.refuseConnections();
  await expect(call).rejects.toBeInstanceOf(LockUnavailableError);
});

it('settles with the error or result of the callback when the release fails', async () => {
  const { proxy, locks } = await startProxiedApp();
  const barriers = [new Barrier(), new Barrier()] as const;
  const failing = locks.withLock('a', () =>
    barriers[0].wait().then(() => Promise.reject(new NotFoundException())),
  );
  const succeeding = locks.withLock('b', () => barriers[1].wait().then(() => 'done'));
  for (const barrier of barriers) await barrier.reached;
  proxy.refuseConnections();
  for (const barrier of barriers) barrier.open();
  await expect(failing).rejects.toBeInstanceOf(NotFoundException);
  expect(await succeeding).toBe('done');
  expect(fixture.logs.warn).toContainEqual(expect.stringMatching(/"b" could not be released/));
});

it('resends an acquire and a release when their replies are lost', async () => {
  const { proxy, locks } = await startProxiedApp({ timeout: '10s' });
  const lease = await runWithLostReply(
    proxy,
    () => locks.acquire('k'),
    () => fixture.isLocked('k'),
  );
  expect(await fixture.redis.client.get('k')).toBe(lease.value);
  expect(
    await runWithLostReply(
      proxy,
      () => lease.release(),
      async () => !(await fixture.isLocked('k')),
    ),
  ).toBe(true);
});

it('keeps a list that it waited for after the reply to its first attempt was lost', async () => {
  const { proxy, locks } = await startProxiedApp({ timeout: '2s' });
  const other = await (await fixture.createLockService()).acquire('b');
  const hasPendingReply = async () =>
    proxy.connections.some((connection) => /:-\d+/.test(connection.replies.pending));
  proxy.pauseTraffic('replies');
  const call = locks.acquire(['a', 'b'], { wait: '10s', ttl: '4s' });
  await waitUntil(hasPendingReply);
  proxy.closeConnections();
  await proxy.clearFaults();
  await waitForWaiterCount(locks, 'b', 1);
  await other.release();
  const lease = await call;
  // The rollback of the first attempt is resent before the first renewal.
  const expiresAt = await fixture.redis.client.pexpiretime('a');
  await waitUntil(async () => (await fixture.redis.client.pexpiretime('a')) !== expiresAt);
  expect(await fixture.redis.client.mget('a', 'b')).toEqual([lease.value, lease.value]);
});

it('locks nothing when an acquire request reaches Redis after its timeout', async () => {
  const { proxy, locks } = await startProxiedApp();
  const stalledConnection = proxy.connections.find((connection) => !connection.isSubscriber)!;
  proxy.pauseTraffic('requests');
  await expect(locks.acquire('late')).rejects.toBeInstanceOf(LockUnavailableError);
  expect(stalledConnection.requests.pending).toContain('late');
  const flushTraffic = stalledConnection.flushTraffic.bind(stalledConnection);
  stalledConnection.flushTraffic = () => {};
  await proxy.clearFaults();
  await waitUntilReady(locks);
  flushTraffic();
  await waitUntil(() => !proxy.connections.includes(stalledConnection));
  expect(await fixture.isLocked('late')).toBe(false);
});

it('does not start the callback when the grant arrives after its ttl', async () => {
  const { proxy, locks } = await startProxiedApp({ timeout: '10s' });
  proxy.setDelay(300, 'replies');
  let hasRun = false;
  await expect(locks.withLock('k', () => (hasRun = true), { ttl: '200ms' })).rejects.toThrow(
    /expired before the acquire reply/,
  );
  expect(hasRun).toBe(false);
});

it('does not report a blocked event loop as an outage', async () => {
  const { locks } = await startProxiedApp({ timeout: '600ms' });
  const call = locks.acquire('k');
  await new Promise((resolve) => process.nextTick(resolve));
  blockEventLoop(900);
  expect((await call).held).toBe(true);
});

it('acquires immediately after the event loop was blocked with a heartbeat reply unread', async () => {
  const { proxy, locks } = await startProxiedApp({ timeout: '600ms' });
  const commandConnection = proxy.connections.find((connection) => !connection.isSubscriber)!;
  commandConnection.pauseTraffic('replies');
  await waitUntil(() => commandConnection.replies.pending, { intervalMs: 1 });
  commandConnection.flushTraffic();
  blockEventLoop(900);
  await sleep(5);
  const call = locks.acquire('k');
  expect(await measureDuration(call)).toBeLessThan(TOLERANCE_MS);
  expect((await call).held).toBe(true);
});

it('continues in FIFO order, with no grace period, after SCRIPT FLUSH', async () => {
  const { locks } = await startProxiedApp({ timeout: '10s', restartGrace: '1s' });
  const lease = await locks.acquire('k');
  await fixture.redis.client.script('FLUSH');
  const order: number[] = [];
  const released = lease.release();
  const calls = Array.from({ length: 200 }, (_, i) =>
    locks.withLock('k', () => order.push(i), { wait: '20s' }),
  );
  await Promise.all(calls);
  expect([await released, fixture.logs.warn]).toEqual([true, []]);
  expect(order).toEqual(calls.map((_, i) => i));
});

it.each(['close', 'makeHalfOpen'] as const)(
  'grants a waiter after the fault %s on its subscriber connection',
  async (fault) => {
    const { proxy, locks } = await startProxiedApp();
    const lease = await (await fixture.createLockService()).acquire('k');
    const call = locks.acquire('k', { wait: '20s' });
    await waitForWaiterCount(locks, 'k', 1);
    (await waitUntil(() => proxy.connections.find((connection) => connection.isSubscriber)))[
      fault
    ]();
    await lease.release();
    expect(await measureDuration(call)).toBeLessThan(500 + TOLERANCE_MS);
    expect((await call).held).toBe(true);
  },
);

it('grants a waiter when the release precedes its subscription', async () => {
  const { proxy, locks } = await startProxiedApp();
  const lease = await (await fixture.createLockService()).acquire('k');
  const call = locks.acquire('k', { wait: '20s' });
  await waitForWaiterCount(locks, 'k', 1);
  proxy.pauseTraffic('requests');
  (await waitUntil(() => proxy.connections.find((connection) => connection.isSubscriber))).close();
  await waitUntil(async () => (await fixture.redis.client.pubsub('CHANNELS')).length === 1);
  await lease.release();
  proxy.flushTraffic();
  expect(await measureDuration(call)).toBeLessThan(TOLERANCE_MS);
  expect((await call).held).toBe(true);
});

it('restores the queue order when a missed handoff arrives before the enqueue replies', async () => {
  const { proxy, locks } = await startProxiedApp({ timeout: '10s' });
  const other = await fixture.createLockService();
  const lease = await other.acquire('k');
  const commandConnection = proxy.connections.find((connection) => !connection.isSubscriber)!;
  commandConnection.pauseTraffic('replies');
  const order: number[] = [];
  const calls = [0, 1, 2].map((i) =>
    locks.withLock('k', () => order.push(i), { wait: '20s', renew: false }),
  );
  await waitForWaiterCount(other, 'k', 3);
  await sleep(STALE_TICKET_MS);
  commandConnection.pauseTraffic('requests');
  await lease.release();
  const next = await other.acquire('k', { wait: '20s' });
  commandConnection.flushTraffic();
  await waitUntil(async () => (await other.inspect('k'))?.waiting === 3, { timeoutMs: 5000 });
  await next.release();
  await Promise.all(calls);
  expect(order).toEqual([0, 1, 2]);
});

it('accepts a handoff that arrives before the enqueue reply', async () => {
  const { proxy, locks } = await startProxiedApp({ timeout: '10s' });
  const other = await fixture.createLockService();
  const lease = await other.acquire('k');
  const commandConnection = proxy.connections.find((connection) => !connection.isSubscriber)!;
  commandConnection.pauseTraffic('replies');
  const call = locks.withLock('k', () => 'ran', { wait: '20s' });
  await waitForWaiterCount(other, 'k', 1);
  await lease.release();
  commandConnection.flushTraffic();
  expect(await call).toBe('ran');
  expect(await fixture.redis.client.keys('*')).toEqual(['~lock:fence']);
});
