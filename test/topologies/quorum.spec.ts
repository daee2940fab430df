import { setImmediate as yieldToEventLoop, setTimeout as sleep } from 'node:timers/promises';
import { expect } from '@jest/globals';
import { LockLostError } from '../../lib/index.ts';
import type { RedisServer } from '../../harness/redis/server.ts';
import { startIndependent } from '../../harness/redis/topologies.ts';
import { waitUntil } from '../../harness/wait-until.ts';
import { waitForWaiterCount } from '../support/locks.ts';
import {
  RELAXED_TIMEOUT_OPTIONS,
  expectUnavailableError,
  type TopologyFixture,
  defineTopologyTest,
  SLOW_POLLING,
} from '../support/topology-fixture.ts';

async function startThreeServers(fixture: TopologyFixture) {
  const { servers } = await fixture.use(startIndependent());
  return {
    servers: servers as [RedisServer, RedisServer, RedisServer],
    quorum: servers.map(({ url }) => url),
  };
}

async function waitForAllNodes(servers: RedisServer[], key: string, value: string | null) {
  for (const { client } of servers) await waitUntil(async () => (await client.get(key)) === value);
}

defineTopologyTest('keeps the holder when its servers restart empty', async (fixture) => {
  const { servers, quorum } = await startThreeServers(fixture);
  const [holder, other] = await fixture.startAppPair({ quorum });
  // With a minimal majority, data loss on one server lets another client form a majority.
  await servers[2].client.set('job', 'someone else', 'PX', 60_000);
  const lease = await holder.acquire('job');
  await servers[2].client.del('job');

  await fixture.expectLeasePreserved(lease, other, async () => {
    await servers[0].restart();
    await waitForAllNodes([servers[0]], 'job', lease.value);
    await servers[1].restart();
    const singleServerApp = await fixture.startReadyApp({ redis: servers[1].url });
    expect((await singleServerApp.inspect('job'))?.holders[0]?.owner).toBe(lease.value);
  });
});

for (const state of ['killed', 'suspended'] as const) {
  defineTopologyTest(`does not wait for a minority that is ${state}`, async (fixture) => {
    const { servers, quorum } = await startThreeServers(fixture);
    // A call that waited for the third server would exceed the test timeout.
    const [first, second] = await fixture.startAppPair({ quorum, restartGrace: 0, timeout: '5m' });
    if (state === 'killed') await servers[0].kill();
    else servers[0].suspendProcess();

    const lease = await first.acquire('job');
    expect(await second.tryAcquire('job')).toBeNull();
    expect(await second.tryAcquire('job', { wait: '50ms' })).toBeNull();
    const waiting = second.acquire('job', { wait: '20s' });
    await waitForWaiterCount(first, 'job', 1, SLOW_POLLING);
    await lease.extend();
    expect(await lease.release()).toBe(true);
    expect((await waiting).fencingToken).toBeGreaterThan(lease.fencingToken);
    expect(await first.forceRelease('job')).toBe(true);
    await first.ping();
  });
}

defineTopologyTest('retries a split vote within the wait timeout', async (fixture) => {
  const { servers, quorum } = await startThreeServers(fixture);
  const locks = await fixture.startReadyApp({ quorum, ...RELAXED_TIMEOUT_OPTIONS });
  await servers[0].client.set('job', 'one rival', 'PX', 60_000);
  await servers[1].client.set('job', 'another', 'PX', 60_000);

  expect(await locks.tryAcquire('job')).toBeNull();
  await waitForAllNodes([servers[2]], 'job', null);

  const waiting = locks.acquire('job', { wait: '20s' });
  const minorityValue = await waitUntil(() => servers[2].client.get('job'));
  await waitUntil(async () => (await servers[2].client.get('job')) !== minorityValue);
  await servers[1].client.del('job');
  expect((await waiting).held).toBe(true);
});

defineTopologyTest('reports a majority that is down as an outage, not as held', async (fixture) => {
  const { servers, quorum } = await startThreeServers(fixture);
  const [holder, other] = await fixture.startAppPair({ quorum, restartGrace: 0 });
  const lease = await holder.acquire('job', { ttl: '3s' });
  await waitForAllNodes(servers, 'job', lease.value);
  const waiter = expectUnavailableError(other.tryAcquire('job', { wait: '5s' }));
  await waitForWaiterCount(holder, 'job', 1, SLOW_POLLING);

  await Promise.all([servers[0].kill(), servers[1].kill()]);
  await servers[2].client.del('job');

  const calls = [
    other.tryAcquire('job'),
    other.tryAcquire('free'),
    other.inspect('job'),
    other.ping(),
  ];
  for (const { message } of await Promise.all(calls.map(expectUnavailableError)))
    expect(message).toContain('no majority');
  await waiter;
  expect(lease.signal.reason).toBeInstanceOf(LockLostError);
});

defineTopologyTest(
  'rejects a server that is listed twice, even under different addresses',
  async (fixture) => {
    const { quorum } = await startThreeServers(fixture);
    const duplicateServerApp = fixture.startApp({ quorum: [quorum[0]!, quorum[1]!, quorum[0]!] });
    await expect(duplicateServerApp).rejects.toThrow('entries 0 and 2 are the same server');
    await expect(fixture.startApp({ quorum: quorum.slice(1) })).rejects.toThrow('three or more');

    const aliasProxy = await fixture.startProxy({ port: Number(new URL(quorum[0]!).port) });
    const locks = await fixture.startApp({
      quorum: [quorum[0]!, aliasProxy.url, quorum[1]!],
      ...RELAXED_TIMEOUT_OPTIONS,
    });
    await waitUntil(() =>
      locks.ping().then(
        () => false,
        (error: Error) => error.message.includes('same server'),
      ),
    );
    expect((await expectUnavailableError(locks.acquire('job'))).message).toContain(
      'entries 0 and 1 are the same',
    );
  },
);

defineTopologyTest('rejects read locks and semaphores, with the reason', async (fixture) => {
  const locks = await fixture.startApp({
    quorum: (await startThreeServers(fixture)).quorum,
    ...RELAXED_TIMEOUT_OPTIONS,
  });
  for (const options of [{ mode: 'read' }, { permits: 2 }] as const)
    await expect(locks.acquire('job', options)).rejects.toThrow('A majority cannot count holders');
});

defineTopologyTest('renews, inspects and force-releases a lock', async (fixture) => {
  const { servers, quorum } = await startThreeServers(fixture);
  const [holder, other] = await fixture.startAppPair({ quorum, ...RELAXED_TIMEOUT_OPTIONS });
  const lease = await holder.acquire('job', { ttl: '2s' });
  await waitForAllNodes(servers, 'job', lease.value);
  const { client } = servers[0];
  const initialExpiresAt = await client.pexpiretime('job');
  await waitUntil(async () => (await client.pexpiretime('job')) > initialExpiresAt + 2000);

  expect(await other.inspect('job')).toMatchObject({ holders: [{ owner: lease.value }] });
  expect(await other.forceRelease('job')).toBe(true);
  await waitUntil(() => lease.signal.aborted);
  expect(await other.inspect('job')).toBeNull();
});

defineTopologyTest(
  'keeps tokens increasing when the server with the fastest clock is killed',
  async (fixture) => {
    const { servers, quorum } = await startThreeServers(fixture);
    const locks = await fixture.startReadyApp({ quorum, ...RELAXED_TIMEOUT_OPTIONS });
    const acquireToken = () => locks.withLock('job', (lease) => lease.fencingToken);
    const [fenceKey] = await waitUntil(async () => {
      const names = await servers[0].client.keys('*fence');
      return names.length > 0 && names;
    });
    const futureToken = (Date.now() + 3_600_000) * 1000;
    await servers[0].client.set(fenceKey!, futureToken);

    await servers[2].kill();
    const earlierToken = await acquireToken();
    await servers[2].restart();
    await servers[0].kill();

    expect(earlierToken).toBeGreaterThan(futureToken);
    expect(await acquireToken()).toBeGreaterThan(earlierToken);
  },
);

defineTopologyTest('grants lists that wait for each other, and leaks no claim', async (fixture) => {
  const { servers, quorum } = await startThreeServers(fixture);
  const apps = await fixture.startAppPair({ quorum, ...RELAXED_TIMEOUT_OPTIONS });
  const tokens: number[] = [];
  let activeCount = 0;
  const runCriticalSection = async ({ fencingToken }: { fencingToken: number }) => {
    expect(++activeCount).toBe(1);
    tokens.push(fencingToken);
    await yieldToEventLoop();
    activeCount--;
  };
  const runWorker = async (index: number) => {
    for (let round = 0; round < 5; round++)
      await apps[index % 2]!.withLock(index < 2 ? ['a', 'b'] : ['b', 'a'], runCriticalSection, {
        wait: '30s',
        ttl: '5m',
      });
  };

  await Promise.all([0, 1, 2, 3].map(runWorker));

  expect(tokens).toEqual([...new Set(tokens)].sort((a, b) => a - b));
  for (const key of ['a', 'b']) await waitForAllNodes(servers, key, null);
});

defineTopologyTest(
  'leaks no claim of a list that waited on a server outside its majority',
  async (fixture) => {
    const { servers, quorum } = await startThreeServers(fixture);
    const [first, second] = await fixture.startAppPair({ quorum, ...RELAXED_TIMEOUT_OPTIONS });
    const minorityApp = await fixture.startReadyApp({
      redis: servers[2].url,
      ...RELAXED_TIMEOUT_OPTIONS,
    });
    const blocker = await minorityApp.acquire('a');
    const held = await first.acquire('b');
    const waiting = second.acquire(['a', 'b'], { wait: '20s', ttl: '5m' });
    await waitForWaiterCount(minorityApp, 'b', 1, SLOW_POLLING);

    // This server grants the first key while the list waits for the second under the same
    // owner value.
    await blocker.release();
    await waitUntil(async () => (await servers[2].client.pttl('a')) > 60_000);
    expect(await servers[2].client.get('b')).toBe(held.value);
    await held.release();

    expect(await (await waiting).release()).toBe(true);
    for (const key of ['a', 'b']) await waitForAllNodes(servers, key, null);
  },
);

defineTopologyTest('leaves the remaining queues when a fixed lease expires', async (fixture) => {
  const { servers, quorum } = await startThreeServers(fixture);
  const locks = await fixture.startReadyApp({ quorum, ...RELAXED_TIMEOUT_OPTIONS });
  const minorityApp = await fixture.startReadyApp({
    redis: servers[2].url,
    ...RELAXED_TIMEOUT_OPTIONS,
  });
  await minorityApp.acquire('job');
  const held = await locks.acquire('job');
  const waiting = locks.acquire('job', { wait: '20s', ttl: '1s', renew: false });
  await waitForWaiterCount(minorityApp, 'job', 1, SLOW_POLLING);
  await held.release();
  const lease = await waiting;

  await waitUntil(() => !lease.held);
  await waitForWaiterCount(minorityApp, 'job', 0, SLOW_POLLING);
  expect(lease.signal.reason).toBeInstanceOf(LockLostError);
});

for (const [condition, key, hasWaiter] of [
  ['', 'job', false],
  [', ahead of a waiter', 'job', true],
  [', for a list', ['job', 'other'], false],
] as const) {
  defineTopologyTest(
    `restores a lease on a server that was partitioned past the ttl${condition}`,
    async (fixture) => {
      const { servers, quorum } = await startThreeServers(fixture);
      const proxy = await fixture.startProxy(servers[0]);
      const [holder, other] = await fixture.startAppPair(
        { quorum: quorum.with(0, proxy.url), restartGrace: 0 },
        { quorum, restartGrace: 0 },
      );
      const lease = await holder.acquire(key, { ttl: '2s' });
      await waitForAllNodes(servers, 'job', lease.value);
      const waiter = hasWaiter ? other.acquire('job', { wait: '50s' }) : undefined;

      proxy.blackholeTraffic();
      await waitUntil(async () => (await servers[0].client.get('job')) !== lease.value);
      await proxy.clearFaults();
      await waitForAllNodes(servers, 'job', lease.value);
      await servers[1].kill();
      await sleep(3000);

      expect(await lease.release()).toBe(true);
      await waiter;
    },
  );
}

defineTopologyTest(
  'restores a lease on a server that refused it, after a server of its majority is killed',
  async (fixture) => {
    const { servers, quorum } = await startThreeServers(fixture);
    const locks = await fixture.startReadyApp({ quorum, restartGrace: 0 });
    await servers[0].client.set('job', 'someone else', 'PX', 60_000);
    const lease = await locks.acquire('job', { ttl: '3s' });
    await servers[0].client.del('job');
    await servers[1].kill();
    await sleep(4000);

    expect(await lease.release()).toBe(true);
  },
);

defineTopologyTest('does not restore a lease that was deleted from a majority', async (fixture) => {
  const { servers, quorum } = await startThreeServers(fixture);
  const locks = await fixture.startReadyApp({ quorum, ...RELAXED_TIMEOUT_OPTIONS });
  const lease = await locks.acquire('job');
  await waitForAllNodes(servers, 'job', lease.value);
  await Promise.all([servers[0].client.del('job'), servers[1].client.del('job')]);

  await expect(lease.extend()).rejects.toBeInstanceOf(LockLostError);
  await locks.ping();
  expect(await servers[0].client.exists('job')).toBe(0);
});
