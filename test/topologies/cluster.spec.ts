import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from '@jest/globals';
import calculateSlot from 'cluster-key-slot';
import { startCluster, startSlotEnforcing } from '../../harness/redis/topologies.ts';
import { expectAllLockTypes } from '../support/lock-type-assertions.ts';
import { waitForWaiterCount } from '../support/locks.ts';
import {
  RELAXED_TIMEOUT_OPTIONS,
  createClusterClient,
  expectNoGracePeriod,
  createNatMap,
  expectUnavailableError,
  defineTopologyTest,
  waitForUptime,
  SLOW_POLLING,
} from '../support/topology-fixture.ts';

/** The timeout is long enough that CPU load causes no failover. */
const NO_FAILOVER_OPTIONS = { nodeTimeoutMs: 10_000 };
const KEYS_WITH_BRACES = ['a{', '{}x', 'a{b}c', '{}{a}', '}{', '{{a}}', '{é}', '{}😀'];

for (const fault of ['killed', 'failed over manually'] as const) {
  defineTopologyTest(
    `keeps holders and serves waiters when a primary is ${fault}`,
    async (fixture) => {
      const cluster = await fixture.use(startCluster({ replicas: 1, nodeTimeoutMs: 2000 }));
      const redis = createClusterClient(cluster.nodes);
      const [holder, other] = await fixture.startAppPair({ redis });
      const lease = await holder.acquire('{a}job');
      const reader = await holder.acquire('{a}page', { mode: 'read' });
      const writer = other.acquire('{a}page', { wait: '50s' });
      await waitForWaiterCount(holder, '{a}page', 1, SLOW_POLLING);

      await fixture.expectLeasePreserved(lease, other, async () => {
        if (fault === 'killed') await (await cluster.findShard('a')).primary.kill();
        else await cluster.failover('a');
      });

      expect(await reader.release()).toBe(true);
      expect((await writer).fencingToken).toBeGreaterThan(reader.fencingToken);
      await expectNoGracePeriod(() => fixture.startApp({ redis }), '{a}job');
    },
  );
}

defineTopologyTest('keeps holders and serves waiters when their slot moves', async (fixture) => {
  const cluster = await fixture.use(startCluster(NO_FAILOVER_OPTIONS));
  const [holder, other] = await fixture.startAppPair({ redis: createClusterClient(cluster.nodes) });
  const lease = await holder.acquire('{a}job');
  const readers = await Promise.all([1, 2].map(() => holder.acquire('{a}page', { mode: 'read' })));
  const writer = other.acquire('{a}page', { wait: '50s' });
  await waitForWaiterCount(holder, '{a}page', 1, SLOW_POLLING);

  const attemptResults: unknown[] = [];
  const tryAcquireDuringMigration = async () =>
    attemptResults.push(await other.tryAcquire('{a}job').catch(() => null));
  await fixture.expectLeasePreserved(lease, other, () =>
    cluster.moveSlot('a', async () => attemptResults.length === 0 && tryAcquireDuringMigration()),
  );

  expect(attemptResults).toEqual([null]);
  for (const reader of readers) expect(await reader.release()).toBe(true);
  expect((await writer).fencingToken).toBeGreaterThan(readers[1]!.fencingToken);
});

defineTopologyTest(
  'keeps the holder when a primary with no replica restarts empty',
  async (fixture) => {
    const cluster = await fixture.use(startCluster(NO_FAILOVER_OPTIONS));
    const [holder, other] = await fixture.startAppPair({
      redis: createClusterClient(cluster.nodes),
    });
    const { primary } = await cluster.findShard('job');
    await fixture.expectLeasePreserved(await holder.acquire('job'), other, () => primary.restart());
  },
);

defineTopologyTest(
  'distributes locks over every primary, with no grace period on a long-running Cluster',
  async (fixture) => {
    const cluster = await fixture.use(startCluster(NO_FAILOVER_OPTIONS));
    await Promise.all(cluster.servers.map((server) => waitForUptime(server, 7)));
    const locks = await fixture.startApp({ redis: createClusterClient(cluster.nodes.slice(0, 1)) });
    const keys = Array.from({ length: 30 }, (_, i) => `job:${i}`);

    await Promise.all(keys.map((key) => expectNoGracePeriod(async () => locks, key)));
    await Promise.all(keys.map((key) => locks.acquire(key)));

    const keysByServer = await Promise.all(
      cluster.servers.map(({ client }) => client.keys('job:*')),
    );
    expect(keysByServer.flat()).toHaveLength(keys.length);
    for (const serverKeys of keysByServer) expect(serverKeys).not.toHaveLength(0);

    await cluster.servers[2]!.kill();
    await expectUnavailableError(locks.ping());
  },
);

defineTopologyTest(
  'supports every lock type through natMap and with a password',
  async (fixture) => {
    const config = ['user app on >secret ~* &* +@all'];
    const cluster = await fixture.use(startCluster({ ...NO_FAILOVER_OPTIONS, config }));
    const proxies = await Promise.all(cluster.servers.map((server) => fixture.startProxy(server)));
    const redis = createClusterClient([{ host: proxies[0]!.host, port: proxies[0]!.port }], {
      natMap: createNatMap(proxies),
      redisOptions: { username: 'app', password: 'secret' },
    });

    await expectAllLockTypes(
      ...(await fixture.startAppPair({ redis, ...RELAXED_TIMEOUT_OPTIONS })),
    );

    for (const [i, { client }] of cluster.servers.entries()) {
      expect(proxies[i]!.connections.filter((connection) => connection.isSubscriber)).toHaveLength(
        2,
      );
      expect(await client.client('LIST')).toContain('user=app');
    }
  },
);

defineTopologyTest(
  'acquires a list across slots atomically, with a token above that of each key',
  async (fixture) => {
    const cluster = await fixture.use(startCluster(NO_FAILOVER_OPTIONS));
    const [first, second] = await fixture.startAppPair({
      redis: createClusterClient(cluster.nodes),
      ...RELAXED_TIMEOUT_OPTIONS,
    });
    const acquireToken = (key: string) => second.withLock(key, (lease) => lease.fencingToken);
    // Simulates a clock that is one hour ahead on the primary of this key.
    await acquireToken('a{');
    const { client } = (await cluster.findShard('a{')).primary;
    const names = await client.cluster('GETKEYSINSLOT', calculateSlot('a{'), 10);
    const futureToken = (Date.now() + 3_600_000) * 1000;
    await client.set(
      names.find((name) => name.endsWith('fence'))!,
      futureToken,
    );

    const lease = await first.acquire(KEYS_WITH_BRACES);

    expect(lease.fencingToken).toBeGreaterThan(futureToken);
    for (const key of KEYS_WITH_BRACES) expect(await second.tryAcquire(['0 free', key])).toBeNull();
    expect(await second.inspect('0 free')).toBeNull();
    expect(await lease.release()).toBe(true);
    for (const key of KEYS_WITH_BRACES)
      expect(await acquireToken(key)).toBeGreaterThan(lease.fencingToken);
  },
);

defineTopologyTest('puts all keys in one slot for a keyPrefix with a hash tag', async (fixture) => {
  const cluster = await fixture.use(startCluster(NO_FAILOVER_OPTIONS));
  const redis = createClusterClient(cluster.nodes);
  await expectAllLockTypes(
    ...(await fixture.startAppPair({ redis, keyPrefix: '{app}:', ...RELAXED_TIMEOUT_OPTIONS })),
  );

  const names = await Promise.all(cluster.servers.map(({ client }) => client.keys('*')));
  expect(new Set(names.flat().map((name) => calculateSlot(name)))).toEqual(
    new Set([calculateSlot('app')]),
  );

  const misconfiguredApp = await fixture.startApp({ redis, keyPrefix: 'app{', restartGrace: 0 });
  expect((await expectUnavailableError(misconfiguredApp.acquire('job'))).message).toContain(
    'opens no hash tag',
  );
});

defineTopologyTest(
  'recommends a Cluster client when a standalone client connects to a Cluster node',
  async (fixture) => {
    const cluster = await fixture.use(startCluster(NO_FAILOVER_OPTIONS));
    const { primary } = await cluster.findShard('job');
    const otherServer = cluster.servers.find((server) => server !== primary)!;
    const locks = await fixture.startApp({ redis: otherServer.url, ...RELAXED_TIMEOUT_OPTIONS });

    expect((await expectUnavailableError(locks.acquire('job'))).message).toContain(
      'Pass an ioredis Cluster',
    );
  },
);

defineTopologyTest(
  'works with a standalone client on a server that enforces slots',
  async (fixture) => {
    const redis = await fixture.use(startSlotEnforcing());
    const [first, second] = await fixture.startAppPair({
      redis: redis.url,
      ...RELAXED_TIMEOUT_OPTIONS,
    });
    await expectAllLockTypes(first, second);
    const leases = await Promise.all(KEYS_WITH_BRACES.map((key) => first.acquire(key)));
    for (const lease of leases) expect(await lease.release()).toBe(true);
  },
);

defineTopologyTest(
  'renews and verifies leases through a slot migration that outlasts their ttl',
  async (fixture) => {
    const cluster = await fixture.use(startCluster(NO_FAILOVER_OPTIONS));
    const locks = await fixture.startReadyApp({
      redis: createClusterClient(cluster.nodes),
      restartGrace: 0,
    });
    const ttl = '1500ms';
    const leases = await Promise.all([
      locks.acquire(['{a}job', '{a}other'], { ttl }),
      locks.acquire('{a}page', { ttl, mode: 'read' }),
      locks.acquire('{a}page', { ttl, mode: 'read' }),
    ]);
    const revoked = await locks.acquire('{a}revoked');
    const { client } = (await cluster.findShard('a')).primary;

    // Pauses before the first key moves and after each of the five, to cover every stage
    // of the migration.
    let pauseCount = 0;
    await cluster.moveSlot('a', async () => {
      if (pauseCount++ === 0) await client.del('{a}revoked');
      await sleep(1700);
      expect(revoked.held).toBe(false);
    });

    expect(pauseCount).toBeGreaterThanOrEqual(6);
    for (const lease of leases) expect(await lease.release()).toBe(true);
  },
);
