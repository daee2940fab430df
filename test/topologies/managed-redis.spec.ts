import { readFileSync } from 'node:fs';
import { inspect } from 'node:util';
import { expect } from '@jest/globals';
import type { RedisServer } from '../../harness/redis/server.ts';
import { startCluster, startReplicated, startTls } from '../../harness/redis/topologies.ts';
import { expectAllLockTypes } from '../support/lock-type-assertions.ts';
import {
  RELAXED_TIMEOUT_OPTIONS,
  createClusterClient,
  logs,
  getServerLogs,
  expectUnavailableError,
  defineTopologyTest,
  waitUntilReady,
} from '../support/topology-fixture.ts';

const documentation = readFileSync(new URL('../../docs/operations.md', import.meta.url), 'utf8');
const DOCUMENTED_ACL = /^ACL SETUSER .*/m.exec(documentation)![0].split(' ');
const USER = { username: 'locks', password: 'change-me' };

/** Creates the documented ACL user, with `rules` appended. */
async function createAclUser({ client, host, port }: RedisServer, ...rules: string[]) {
  await client.call('ACL', ...DOCUMENTED_ACL.slice(1), ...rules);
  return { redis: { host, port, ...USER }, keyPrefix: 'locks:' };
}

defineTopologyTest('needs only the documented ACL, including across a restart', async (fixture) => {
  const config = [`user ${DOCUMENTED_ACL.slice(2).join(' ')}`];
  const { primary } = await fixture.use(startReplicated({ config }));
  const [first, second] = await fixture.startAppPair(await createAclUser(primary));
  await expectAllLockTypes(first, second);

  // The client and the heartbeat send CLIENT and CLUSTER INFO to every server, and
  // tolerate a denial.
  const aclLogEntries = (await primary.client.acl('LOG')) as string[][];
  const deniedCommands = aclLogEntries.map((entry) => entry[entry.indexOf('object') + 1]!);
  expect(deniedCommands.filter((name) => !/^(client\||cluster\|info)/.test(name))).toEqual([]);

  await fixture.expectLeasePreserved(await first.acquire('job'), second, () => primary.restart());
});

defineTopologyTest('needs only the documented ACL on a Cluster', async (fixture) => {
  const cluster = await fixture.use(startCluster({ nodeTimeoutMs: 10_000 }));
  await Promise.all(cluster.servers.map((server) => createAclUser(server)));
  const redis = createClusterClient(cluster.nodes, { redisOptions: USER });
  await expectAllLockTypes(
    ...(await fixture.startAppPair({ redis, keyPrefix: 'locks:', ...RELAXED_TIMEOUT_OPTIONS })),
  );
});

defineTopologyTest('logs one message when a Cluster denies CLUSTER SLOTS', async (fixture) => {
  const cluster = await fixture.use(startCluster({ nodeTimeoutMs: 10_000 }));
  await Promise.all(cluster.servers.map((server) => createAclUser(server, '-cluster|slots')));
  const redis = createClusterClient(cluster.nodes, { redisOptions: USER });
  const locks = await fixture.startApp({ redis, keyPrefix: 'locks:', restartGrace: 0 });

  await expectUnavailableError(locks.acquire(['a', 'b', 'c']));
  expect(logs.filter((line) => line.includes('without CLUSTER SLOTS'))).toHaveLength(1);
});

for (const rules of [
  ['resetchannels'],
  ['-@pubsub', '-pubsub|numsub'],
  ['-info', '-wait'],
  ['resetchannels', '-info', '-wait', '-ping'],
]) {
  defineTopologyTest(`supports every lock type with ${rules.join(' ')}`, async (fixture) => {
    const user = await createAclUser(await fixture.startServer(), ...rules);
    await expectAllLockTypes(
      ...(await fixture.startAppPair({ ...user, ...RELAXED_TIMEOUT_OPTIONS })),
    );
  });
}

defineTopologyTest('names a required command that the ACL denies', async (fixture) => {
  const names = [
    'eval',
    'evalsha',
    'script|load',
    'script|exists',
    'time',
    'set',
    'pexpire',
    'zadd',
  ];
  const expectCommandInError = async (name: string) => {
    const user = await createAclUser(await fixture.startServer(), `-${name}`);
    const locks = await fixture.startApp({ ...user, restartGrace: 0 });
    expect((await expectUnavailableError(locks.acquire('job'))).message.toLowerCase()).toMatch(
      new RegExp(`(run|the) '?${RegExp.escape(name)}\\b`),
    );
  };
  await Promise.all(names.map(expectCommandInError));
});

defineTopologyTest('reports a keyPrefix outside the key patterns of the ACL', async (fixture) => {
  const user = await createAclUser(await fixture.startServer());
  const locks = await fixture.startApp({ ...user, keyPrefix: 'other:', restartGrace: 0 });
  expect((await expectUnavailableError(locks.acquire('job'))).message).toContain(
    'on the keys "other:*"',
  );
});

defineTopologyTest(
  'authenticates with a password, and reports a wrong password without exposing it',
  async (fixture) => {
    const redis = await fixture.startServer({ password: 'p@ss/word:right' });
    const { host, port } = redis;
    await expectAllLockTypes(
      ...(await fixture.startAppPair({ redis: redis.url, ...RELAXED_TIMEOUT_OPTIONS })),
    );

    const wrongPasswordApp = await fixture.startApp({ redis: `redis://:hunter2@${host}:${port}` });
    const noPasswordApp = await fixture.startApp({ redis: { host, port } });
    const [wrongPasswordError, noPasswordError] = await Promise.all([
      expectUnavailableError(wrongPasswordApp.acquire('job')),
      expectUnavailableError(noPasswordApp.acquire('job')),
    ]);

    expect(wrongPasswordError.message).toContain('WRONGPASS');
    expect(noPasswordError.message).toContain('NOAUTH');
    expect(getServerLogs(redis)).toContainEqual(expect.stringContaining('WRONGPASS'));
    expect(inspect([wrongPasswordError, logs], { depth: null })).not.toMatch(/hunter2|word:right/);
  },
);

defineTopologyTest('works over TLS, and rejects an untrusted certificate', async (fixture) => {
  const { options } = await fixture.use(startTls({ password: 'secret' }));
  await expectAllLockTypes(
    ...(await fixture.startAppPair({ redis: options, ...RELAXED_TIMEOUT_OPTIONS })),
  );

  const untrustingApp = await fixture.startApp({
    redis: `rediss://:secret@${options.host}:${options.port}`,
  });
  expect((await expectUnavailableError(untrustingApp.acquire('job'))).message).toContain(
    'self-signed certificate',
  );
});

defineTopologyTest('warns once that the eviction policy can evict locks', async (fixture) => {
  const redis = await fixture.startServer({
    config: ['maxmemory 100mb', 'maxmemory-policy volatile-lru'],
  });
  const locks = await fixture.startReadyApp({ redis: redis.url, ...RELAXED_TIMEOUT_OPTIONS });
  await redis.restart();
  await waitUntilReady(locks);

  expect(getServerLogs(redis).filter((line) => line.includes('volatile-lru'))).toHaveLength(1);
});

defineTopologyTest(
  'grants nothing while Redis is out of memory, but extends and releases leases',
  async (fixture) => {
    const redis = await fixture.startServer();
    const locks = await fixture.startReadyApp({ redis: redis.url, ...RELAXED_TIMEOUT_OPTIONS });
    const lease = await locks.acquire('job');
    await redis.client.config('SET', 'maxmemory', '1');

    for (const call of [() => locks.acquire('another'), () => locks.ping()])
      expect((await expectUnavailableError(call())).cause).toMatchObject({
        message: expect.stringContaining('OOM'),
      });
    await lease.extend();
    expect(await lease.release()).toBe(true);
  },
);

defineTopologyTest('reports the cause when Redis is read-only', async (fixture) => {
  const { replicas } = await fixture.use(startReplicated());
  const locks = await fixture.startApp({ redis: replicas[0]!.url });
  const { cause } = await expectUnavailableError(locks.acquire('job'));
  expect(cause).toMatchObject({ message: expect.stringMatching(/read.?only/i) });
});
