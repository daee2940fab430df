import { expect } from '@jest/globals';
import type { Lease } from '../../lib/index.ts';
import { REAL_DEMOTION_DELAY } from '../../harness/redis/sentinel.ts';
import { type Sentinel, startSentinel } from '../../harness/redis/topologies.ts';
import { waitUntil } from '../../harness/wait-until.ts';
import { expectAllLockTypes } from '../support/lock-type-assertions.ts';
import { waitForWaiterCount } from '../support/locks.ts';
import {
  RELAXED_TIMEOUT_OPTIONS,
  retryUntilResolved,
  expectNoGracePeriod,
  GRACE_PERIOD_MS,
  createNatMap,
  type TopologyFixture,
  defineTopologyTest,
  waitUntilReady,
  SLOW_POLLING,
} from '../support/topology-fixture.ts';

/** The timeout is long enough that CPU load causes no failover. */
const NO_FAILOVER_OPTIONS = { downAfterMs: 20_000 };

/** Proxies the sentinels, so that half-open connections can drop their failover announcements. */
async function startSentinelProxies(fixture: TopologyFixture, group: Sentinel) {
  const proxies = await Promise.all(
    group.sentinels.map((sentinel) => fixture.startProxy(sentinel)),
  );
  return {
    // Without natMap, the client would discover the direct sentinel addresses and
    // subscribe there too.
    redis: {
      ...group.options,
      sentinels: proxies.map(({ host, port }) => ({ host, port })),
      natMap: createNatMap(proxies),
    },
    dropAnnouncements: async () => {
      await waitUntil(() =>
        proxies.every(({ connections }) =>
          connections.some((connection) => connection.isSubscriber),
        ),
      );
      for (const proxy of proxies) proxy.makeConnectionsHalfOpen();
    },
  };
}

/**
 * Resolves when the first sentinel reports the replica as primary: the earliest start of
 * a grace period.
 */
async function forceFailover({ sentinels, servers, options }: Sentinel): Promise<void> {
  const sendSentinelCommand = (command: string) =>
    sentinels[0]!.client.call('SENTINEL', command, options.name);
  await waitUntil(() => sendSentinelCommand('FAILOVER'));
  await waitUntil(async () => {
    const [, port] = (await sendSentinelCommand('GET-MASTER-ADDR-BY-NAME')) as string[];
    return Number(port) === servers[1]!.port;
  });
}

defineTopologyTest(
  'switches to the new primary when the old primary is suspended with its sockets open',
  async (fixture) => {
    const group = await fixture.use(startSentinel({ downAfterMs: 2000 }));
    const [holder, other] = await fixture.startAppPair({ redis: group.options });
    const [lease, contendedLease] = await Promise.all([
      holder.acquire('job'),
      holder.acquire('queue'),
    ]);
    const waiting = other.acquire('queue', { wait: '50s' });
    await waitForWaiterCount(holder, 'queue', 1, SLOW_POLLING);

    await fixture.expectLeasePreserved(lease, other, async () => {
      const primary = await group.findPrimary();
      primary.suspendProcess();
      await group.waitForNewPrimary(primary);
    });

    expect(await contendedLease.release()).toBe(true);
    expect((await waiting).fencingToken).toBeGreaterThan(contendedLease.fencingToken);
    await expectNoGracePeriod(() => fixture.startApp({ redis: group.options }));
  },
);

for (const [condition, replicaAcks] of [
  ['', undefined],
  [', with replicaAcks: 0', 0],
] as const) {
  defineTopologyTest(
    `follows a forced failover whose announcement was lost${condition}`,
    async (fixture) => {
      const group = await fixture.use(startSentinel(NO_FAILOVER_OPTIONS));
      const { redis, dropAnnouncements } = await startSentinelProxies(fixture, group);
      const [holder, other] = await fixture.startAppPair(
        { redis, replicaAcks },
        { redis: group.options, replicaAcks: 0 },
      );
      const [oldPrimary, replica] = group.servers;
      const lease = await holder.acquire('job', { ttl: '2m' });
      await waitUntil(() => replica!.client.exists('job'));
      await group.setTimers(REAL_DEMOTION_DELAY);
      await dropAnnouncements();

      await forceFailover(group);
      // The TTL of the key shows which of the two primaries receives a renewal.
      const isRenewedOnNewPrimary = async () => {
        await lease.extend('10m');
        return (await replica!.client.pttl('job')) > 120_000;
      };
      await waitUntil(isRenewedOnNewPrimary, { timeoutMs: GRACE_PERIOD_MS });

      expect(await oldPrimary!.getInfoField('role')).toBe('master');
      expect(await retryUntilResolved(() => other.tryAcquire('job'))).toBeNull();
    },
  );
}

defineTopologyTest('acquires no lock from a superseded primary', async (fixture) => {
  const group = await fixture.use(startSentinel(NO_FAILOVER_OPTIONS));
  const { redis, dropAnnouncements } = await startSentinelProxies(fixture, group);
  const locks = await fixture.startReadyApp({ redis });
  await group.setTimers(REAL_DEMOTION_DELAY);
  await dropAnnouncements();

  await forceFailover(group);

  // Continuous attempts ensure that a request is in flight when the app switches primary.
  const results: (Lease | null)[] = [];
  const attempts: Promise<unknown>[] = [];
  await waitUntil(async () => {
    const key = `job:${attempts.length}`;
    await group.servers[1]!.client.set(key, 'someone else', 'PX', 60_000);
    const attempt = locks.tryAcquire(key).then((result) => results.push(result));
    attempts.push(attempt.catch(() => {}));
    return results.length > 0;
  });
  await Promise.all(attempts);

  expect(results.filter((lease) => lease !== null).map(({ key }) => key)).toEqual([]);
});

defineTopologyTest(
  'queries the sentinels again when the replica is unresponsive but still listed',
  async (fixture) => {
    const group = await fixture.use(startSentinel(NO_FAILOVER_OPTIONS));
    const [primary, replica] = group.servers;
    const [holder, other] = await fixture.startAppPair({ redis: group.options });
    const lease = await holder.acquire('job');
    const getConnectionCount = async () =>
      Number(await primary!.getInfoField('total_connections_received'));
    const initialCount = await getConnectionCount();

    await fixture.expectLeasePreserved(lease, other, async () => {
      replica!.suspendProcess();
      await waitUntil(async () => (await getConnectionCount()) > initialCount + 3, {
        timeoutMs: 10_000,
      });
      expect(await primary!.getInfoField('slave0')).toContain('state=online');
      replica!.resumeProcess();
    });
  },
);

defineTopologyTest(
  'supports every lock type through natMap, with a sentinel suspended',
  async (fixture) => {
    const group = await fixture.use(startSentinel(NO_FAILOVER_OPTIONS));
    const proxies = await Promise.all(group.servers.map((server) => fixture.startProxy(server)));
    const redis = { ...group.options, natMap: createNatMap(proxies) };
    await expectAllLockTypes(
      ...(await fixture.startAppPair({ redis, ...RELAXED_TIMEOUT_OPTIONS })),
    );
    expect(proxies[0]!.connections).toHaveLength(4);

    group.sentinels[0]!.suspendProcess();
    await waitUntilReady(await fixture.startApp({ redis, restartGrace: 0 }));
  },
);
