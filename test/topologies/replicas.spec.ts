import { expect } from '@jest/globals';
import { startReplicated } from '../../harness/redis/topologies.ts';
import { waitUntil } from '../../harness/wait-until.ts';
import { waitForWaiterCount } from '../support/locks.ts';
import {
  RELAXED_TIMEOUT_OPTIONS,
  logs,
  expectUnavailableError,
  defineTopologyTest,
  waitUntilReady,
  SLOW_POLLING,
} from '../support/topology-fixture.ts';

const createAclConfig = (commands: string) => ({
  config: [`user app on >secret ~* &* +@all ${commands}`],
});
const createAppOptions = ({ host, port }: { host: string; port: number }) => ({
  redis: { host, port, username: 'app', password: 'secret' },
  restartGrace: 0,
});

defineTopologyTest('keeps a held lock while the replica is suspended', async (fixture) => {
  const { primary, replicas } = await fixture.use(startReplicated());
  const locks = await fixture.startReadyApp({ redis: primary.url });
  const lease = await locks.acquire('job', { ttl: '3s' });
  const initialExpiresAt = await primary.client.pexpiretime('job');

  replicas[0]!.suspendProcess();
  await expectUnavailableError(locks.acquire('another'));
  await waitUntil(async () => (await primary.client.pexpiretime('job')) > initialExpiresAt + 4000);

  expect(lease.held).toBe(true);
  expect(await lease.release()).toBe(true);
});

for (const [condition, aclRule] of [
  ['', ''],
  [', with INFO denied', '-info'],
] as const) {
  defineTopologyTest(
    `neither grants nor leaks an unreplicated lock${condition}`,
    async (fixture) => {
      const group = await fixture.use(
        startReplicated({ proxied: true, ...createAclConfig(aclRule) }),
      );
      const { primary, replicas, proxies } = group;
      const locks = await fixture.startReadyApp(createAppOptions(primary));
      await waitUntil(async () => (await primary.client.wait(1, 100)) === 1);

      proxies[0]!.blackholeTraffic();
      await expectUnavailableError(locks.acquire('job', { ttl: '5m' }));
      await waitUntil(async () => (await primary.client.exists('job')) === 0);

      await primary.kill();
      await replicas[0]!.client.replicaof('NO', 'ONE');
      const successor = await fixture.startReadyApp(createAppOptions(replicas[0]!));
      expect(await successor.tryAcquire('job')).not.toBeNull();
    },
  );
}

defineTopologyTest(
  'does not grant a lock whose primary is killed before replication',
  async (fixture) => {
    const { primary, replicas, proxies } = await fixture.use(startReplicated({ proxied: true }));
    const locks = await fixture.startReadyApp({ redis: primary.url });

    proxies[0]!.dropTraffic();
    const outage = expectUnavailableError(locks.acquire('job'));
    await waitUntil(() => primary.client.exists('job'));
    await primary.kill();

    await outage;
    expect(await replicas[0]!.client.exists('job')).toBe(0);
  },
);

defineTopologyTest(
  'waits for replication of a lock that is handed to a waiter',
  async (fixture) => {
    const { primary, proxies } = await fixture.use(startReplicated({ proxied: true }));
    const [holder, other] = await fixture.startAppPair({
      redis: primary.url,
      ...RELAXED_TIMEOUT_OPTIONS,
    });
    const lease = await holder.acquire('job');
    let isGranted = false;
    const waiting = other.acquire('job', { wait: '30s' }).then(() => (isGranted = true));
    await waitForWaiterCount(holder, 'job', 1, SLOW_POLLING);

    proxies[0]!.blackholeTraffic();
    await lease.release();
    await waitUntil(
      async () => isGranted || (await primary.getInfoField('blocked_clients')) === '1',
    );
    expect(isGranted).toBe(false);

    await proxies[0]!.clearFaults();
    await waiting;
  },
);

defineTopologyTest('waits for replicaAcks replicas', async (fixture) => {
  const { primary, replicas } = await fixture.use(startReplicated({ replicas: 2 }));
  const startApp = (replicaAcks?: number) =>
    fixture.startReadyApp({ redis: primary.url, restartGrace: 0, replicaAcks });
  const [noAckApp, defaultApp, twoAckApp] = await Promise.all([
    startApp(0),
    startApp(),
    startApp(2),
  ]);

  replicas[0]!.suspendProcess();
  expect((await expectUnavailableError(twoAckApp.acquire('a'))).message).toContain(
    '1 of the 2 replicas',
  );
  expect((await defaultApp.acquire('b')).held).toBe(true);

  replicas[1]!.suspendProcess();
  await expectUnavailableError(defaultApp.acquire('c'));
  expect((await noAckApp.acquire('d')).held).toBe(true);
});

defineTopologyTest('sends no WAIT without replicas, unless replicaAcks is set', async (fixture) => {
  const redis = await fixture.startServer();
  const locks = await fixture.startReadyApp({ redis: redis.url, ...RELAXED_TIMEOUT_OPTIONS });
  await locks.withLock('job', () => {});
  expect(await redis.getInfoField('cmdstat_wait')).toBeUndefined();

  const ackRequiredApp = await fixture.startApp({
    redis: redis.url,
    restartGrace: 0,
    replicaAcks: 1,
  });
  expect((await expectUnavailableError(ackRequiredApp.acquire('job'))).message).toContain(
    '0 of the 1 replicas',
  );
});

defineTopologyTest(
  'resumes granting with a warning when its only replica stays disconnected',
  async (fixture) => {
    const { primary, replicas } = await fixture.use(startReplicated());
    const locks = await fixture.startReadyApp({ redis: primary.url, restartGrace: 0 });

    await replicas[0]!.kill();
    await expectUnavailableError(locks.acquire('job'));
    await waitUntilReady(locks);

    expect(logs).toContainEqual(expect.stringContaining('Locks are granted without one'));
  },
);

defineTopologyTest(
  'works with a warning where WAIT is denied, unless replicaAcks needs it',
  async (fixture) => {
    const { primary } = await fixture.use(startReplicated(createAclConfig('-wait')));
    const locks = await fixture.startReadyApp(createAppOptions(primary));
    expect((await locks.acquire('a')).held).toBe(true);
    expect(logs).toContainEqual(expect.stringContaining('cannot confirm locks without the WAIT'));

    const ackRequiredApp = await fixture.startApp({ ...createAppOptions(primary), replicaAcks: 1 });
    expect((await expectUnavailableError(ackRequiredApp.acquire('b'))).message).toContain(
      'needs the WAIT command',
    );
  },
);

defineTopologyTest(
  'stops renewing on a primary with min-replicas-to-write and no replica',
  async (fixture) => {
    const { primary, replicas } = await fixture.use(startReplicated());
    await primary.client.config('SET', 'min-replicas-to-write', '1');
    const locks = await fixture.startReadyApp({ redis: primary.url, restartGrace: 0 });
    const lease = await locks.acquire('job', { ttl: '3s' });

    await replicas[0]!.kill();

    await waitUntil(() => lease.signal.aborted);
    expect((await expectUnavailableError(locks.acquire('another'))).message).toContain(
      'NOREPLICAS',
    );
  },
);

defineTopologyTest(
  'reports an outage, not "held", to every caller while the only replica is suspended',
  async (fixture) => {
    const { primary, replicas } = await fixture.use(startReplicated());
    const [first, second] = await fixture.startAppPair({ redis: primary.url, restartGrace: 0 });
    const lease = await first.acquire('awaited');
    const waiter = expectUnavailableError(second.acquire('awaited', { wait: '1s' }));
    await waitForWaiterCount(first, 'awaited', 1, SLOW_POLLING);

    replicas[0]!.suspendProcess();
    await lease.release();

    await Promise.all([
      waiter,
      ...[first, second].map((locks) => expectUnavailableError(locks.acquire('free'))),
    ]);
  },
);
