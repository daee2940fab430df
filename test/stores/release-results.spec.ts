import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { LockLostError } from '../../lib/index.ts';
import type { TcpProxy } from '../../harness/redis/proxy.ts';
import { AppFixture } from '../support/app-fixture.ts';
import { waitForWaiterCount } from '../support/locks.ts';

const fixture = new AppFixture();

/** Each fault leaves the next request unanswered, and resolves when it ends. */
const FAULTS = {
  'Redis stalls for 1.3 s': () => stallRedis(1300),
  'Redis stalls until the socket is replaced': () => stallRedis(2400),
  'its reply is lost': (proxy: TcpProxy) => dropAndReconnect(proxy, 'replies'),
  'its request is lost': (proxy: TcpProxy) => dropAndReconnect(proxy, 'requests'),
};

async function stallRedis(durationMs: number): Promise<void> {
  fixture.redis.suspendProcess();
  await sleep(durationMs);
  fixture.redis.resumeProcess();
}

async function dropAndReconnect(proxy: TcpProxy, direction: 'requests' | 'replies'): Promise<void> {
  proxy.dropTraffic(direction);
  await sleep(100);
  proxy.closeConnections();
  await proxy.clearFaults();
}

async function startApps() {
  const proxy = await fixture.startProxy();
  // The default restartGrace results in a socket timeout of 1 s.
  const locks = await fixture.createLockService({ redis: proxy.url, restartGrace: '3s' });
  const other = await fixture.createLockService();
  await Promise.all([locks.ping(), other.ping()]);
  return { proxy, locks, other };
}

describe.each(Object.entries(FAULTS))('a release, when %s,', (_name, injectFault) => {
  it.each(['this library', 'SET NX'])(
    'reports a key that was deleted and taken by %s',
    async (client) => {
      const { proxy, locks, other } = await startApps();
      let fault: Promise<void> | undefined;
      const call = locks.withLock('k', async () => {
        await fixture.deleteKey('k');
        await (client === 'SET NX' ? fixture.holdKey('k') : other.acquire('k', { ttl: '5m' }));
        await sleep(10);
        fault = injectFault(proxy);
      });
      await expect(call).rejects.toBeInstanceOf(LockLostError);
      await fault;
    },
  );

  it('succeeds if the lease was valid and was handed to a waiter', async () => {
    const { proxy, locks, other } = await startApps();
    const lease = await locks.acquire('k');
    const next = other.acquire('k', { wait: '20s' });
    await waitForWaiterCount(other, 'k', 1);
    const fault = injectFault(proxy);
    expect(await lease.release()).toBe(true);
    await Promise.all([fault, next]);
  });
});

it.each<[string, () => Promise<unknown>]>([
  // A paused client's commands are discarded if its socket closes.
  ['a pause of 1.3 s', () => fixture.redis.client.call('CLIENT', 'PAUSE', 1300)],
  ['a stall longer than the socket timeout', async () => void stallRedis(2400)],
])('reports a loss through %s, although the key is free again', async (_name, startFault) => {
  const { locks, other } = await startApps();
  const lease = await locks.acquire('k');
  await fixture.deleteKey('k');
  await other.withLock('k', () => {});
  await startFault();
  const [wasReleased] = await Promise.all([lease.release(), other.acquire('unrelated')]);
  expect(wasReleased).toBe(false);
});

it('reports evicted locks whose releases share a batch with an acquisition that fails with OOM', async () => {
  const { client } = fixture.redis;
  const locks = await fixture.createLockService();
  const keys = ['a', 'b', 'c', 'd'];
  const leases = await Promise.all(keys.map((key) => locks.acquire(key)));
  fixture.closeAfterTest({ close: () => client.config('SET', 'maxmemory', 0) });
  await client.multi().del(keys).config('SET', 'maxmemory', 1).exec();
  const releases = Promise.all(leases.map((lease) => lease.release()));
  await expect(locks.acquire('another')).rejects.toThrow('OOM');
  expect(await releases).toEqual([false, false, false, false]);
});
