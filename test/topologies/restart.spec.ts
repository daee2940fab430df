import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from '@jest/globals';
import { LockLostError } from '../../lib/index.ts';
import { waitUntil } from '../../harness/wait-until.ts';
import { waitForWaiterCount } from '../support/locks.ts';
import {
  retryUntilResolved,
  expectNoGracePeriod,
  expectUnavailableError,
  defineTopologyTest,
  waitUntilReady,
  waitForUptime,
  SLOW_POLLING,
} from '../support/topology-fixture.ts';

const INFO_DENIED_OPTIONS = { config: ['user default on nopass ~* &* +@all -info'] };

for (const [condition, options] of [
  ['', {}],
  [', with INFO denied', INFO_DENIED_OPTIONS],
] as const) {
  defineTopologyTest(`keeps the holder through an empty restart${condition}`, async (fixture) => {
    const redis = await fixture.startServer(options);
    const [holder, other] = await fixture.startAppPair({ redis: redis.url });
    await fixture.expectLeasePreserved(await holder.acquire('job'), other, () => redis.restart());
  });

  defineTopologyTest(
    `keeps the holder when a restart loads an older snapshot${condition}`,
    async (fixture) => {
      const redis = await fixture.startServer(options);
      const [holder, other] = await fixture.startAppPair({ redis: redis.url });
      const earlier = await other.acquire('taken in the snapshot');
      await redis.client.save();
      await earlier.release();
      const lease = await holder.acquire(['free in the snapshot', 'taken in the snapshot']);
      await fixture.expectLeasePreserved(lease, other, () => redis.restart());
    },
  );
}

defineTopologyTest(
  'keeps a fixed lease through a restart, and does not extend it',
  async (fixture) => {
    const redis = await fixture.startServer();
    const [holder, other] = await fixture.startAppPair({ redis: redis.url });
    const lock = holder.getLock('job');
    expect(await lock.lock(60)).toBe(true);
    const expiresAt = await redis.client.pexpiretime('job');
    const competitor = fixture.startCompetingClient(other, 'job');

    await redis.restart();
    await competitor.waitForNextReply();
    await competitor.stop();

    expect(competitor.grantCount).toBe(0);
    expect(await redis.client.get('job')).toBe(lock.value);
    expect(await redis.client.pexpiretime('job')).toBeLessThan(expiresAt + 2000);
    expect(await lock.unlock()).toBe(true);
  },
);

defineTopologyTest(
  'keeps the holder when a reboot leaves its sockets half-open',
  async (fixture) => {
    const redis = await fixture.startServer();
    const proxy = await fixture.startProxy(redis);
    const [holder, other] = await fixture.startAppPair({ redis: proxy.url }, { redis: redis.url });
    await fixture.expectLeasePreserved(
      await holder.acquire('job', { renew: false }),
      other,
      async () => {
        proxy.makeConnectionsHalfOpen();
        await redis.restart();
      },
    );
  },
);

defineTopologyTest(
  'keeps the grace period when another app on the server has restartGrace: 0',
  async (fixture) => {
    const redis = await fixture.startServer();
    const proxy = await fixture.startProxy(redis);
    const [holder, other] = await fixture.startAppPair({ redis: proxy.url }, { redis: redis.url });
    const noGraceApp = await fixture.startReadyApp({
      redis: redis.url,
      keyPrefix: 'x:',
      restartGrace: 0,
    });
    await fixture.expectLeasePreserved(await holder.acquire('job'), other, async () => {
      proxy.refuseConnections();
      await redis.restart();
      await waitUntilReady(noGraceApp);
      await proxy.clearFaults();
    });
  },
);

defineTopologyTest(
  'restores readers, semaphore holders and waiters after a restart',
  async (fixture) => {
    const redis = await fixture.startServer();
    const apps = await fixture.startAppPair({ redis: redis.url });
    const readers = await Promise.all(apps.map((app) => app.acquire('page', { mode: 'read' })));
    const permits = await Promise.all(apps.map((app) => app.acquire('pool', { permits: 2 })));
    const writer = apps[1].acquire('page', { wait: '30s' });
    await waitForWaiterCount(apps[0], 'page', 1, SLOW_POLLING);

    await redis.restart();

    expect(await retryUntilResolved(() => apps[0].tryAcquire('pool', { permits: 2 }))).toBeNull();
    await waitForWaiterCount(apps[0], 'page', 1, SLOW_POLLING);
    const owners = (await apps[0].inspect('page'))?.holders.map(({ owner }) => owner);
    expect(new Set(owners)).toEqual(new Set(readers.map(({ value }) => value)));
    for (const lease of [...readers, ...permits]) expect(await lease.release()).toBe(true);
    expect((await writer).held).toBe(true);
  },
);

defineTopologyTest(
  'reports a loss to a holder that reconnects after the grace period',
  async (fixture) => {
    const redis = await fixture.startServer();
    const proxy = await fixture.startProxy(redis);
    const [holder, other] = await fixture.startAppPair({ redis: proxy.url }, { redis: redis.url });
    const lease = await holder.acquire('job', { ttl: '5m' });

    proxy.refuseConnections();
    await redis.restart();
    const token = await retryUntilResolved(() =>
      other.withLock('job', (next) => next.fencingToken),
    );
    await proxy.clearFaults();

    await waitUntil(() => lease.signal.aborted);
    expect(lease.signal.reason).toBeInstanceOf(LockLostError);
    expect(token).toBeGreaterThan(lease.fencingToken);
    expect(await redis.client.exists('job')).toBe(0);
  },
);

defineTopologyTest(
  'applies no grace period on a long-running server, at first use or after a flush',
  async (fixture) => {
    const redis = await fixture.startServer();
    await waitForUptime(redis, 5);
    const startApp = () => fixture.startApp({ redis: redis.url });
    await expectNoGracePeriod(startApp);

    const runningApp = await fixture.startReadyApp({ redis: redis.url });
    await redis.client.flushall();
    await redis.client.script('FLUSH');
    await expectNoGracePeriod(async () => runningApp);
    await expectNoGracePeriod(startApp);
  },
);

defineTopologyTest(
  'applies the grace period only to the first process when INFO is denied',
  async (fixture) => {
    const redis = await fixture.startServer(INFO_DENIED_OPTIONS);
    await fixture.startReadyApp({ redis: redis.url });
    await redis.client.flushall();
    await expectNoGracePeriod(() => fixture.startApp({ redis: redis.url }));
  },
);

defineTopologyTest(
  'rejects ping() while Redis is killed or suspended, and resolves it after recovery',
  async (fixture) => {
    const redis = await fixture.startServer();
    const locks = await fixture.startReadyApp({ redis: redis.url, restartGrace: 0 });

    await redis.kill();
    expect((await expectUnavailableError(locks.ping())).message).toContain('ECONNREFUSED');
    await redis.restart();
    await waitUntilReady(locks);

    redis.suspendProcess();
    await expectUnavailableError(locks.ping());
    redis.resumeProcess();
    await waitUntilReady(locks);
  },
);

defineTopologyTest(
  'does not restore a key that another process has unlocked by value',
  async (fixture) => {
    const redis = await fixture.startServer();
    const [holder, other] = await fixture.startAppPair({ redis: redis.url });
    const lock = holder.getLock('job');
    await lock.lock(300);
    expect(await other.getLock('job', lock.value).unlock()).toBe(true);
    await sleep(2000);

    await redis.restart();
    await waitUntilReady(holder);

    expect(await redis.client.exists('job')).toBe(0);
  },
);

defineTopologyTest(
  'grants a key released during the grace period to a waiter whose deadline is within that period',
  async (fixture) => {
    const redis = await fixture.startServer();
    const [holder, other] = await fixture.startAppPair({ redis: redis.url });
    const lease = await holder.acquire('job');
    const waiting = other.acquire('job', { wait: '2s' });
    await waitForWaiterCount(holder, 'job', 1, SLOW_POLLING);

    await redis.restart();
    expect(await lease.release()).toBe(true);

    expect((await waiting).held).toBe(true);
  },
);
