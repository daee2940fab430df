import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from '@jest/globals';
import { Inject, Injectable, Scope } from '@nestjs/common';
import {
  Lease,
  LockService,
  MemoryLockStore,
  OnLeadership,
  type OnLeadershipOptions,
  RedisLockModule,
  type RedisLockModuleOptions,
} from '../../lib/index.ts';
import { waitUntil } from '../../harness/wait-until.ts';
import { AppFixture, Barrier } from '../support/app-fixture.ts';

const fixture = new AppFixture();
type LeaderCallback = (lease: Lease) => unknown;

@Injectable()
class Feed {
  readonly leases: Lease[] = [];

  constructor(@Inject('lead') private readonly onElected: LeaderCallback) {}

  @OnLeadership({ key: 'feed' })
  async consumeFeed(lease: Lease): Promise<void> {
    this.leases.push(lease);
    await this.onElected(lease);
  }
}

async function startApp(onElected: LeaderCallback = () => {}, lock?: RedisLockModuleOptions) {
  const providers = [
    Feed,
    { provide: 'alias', useExisting: Feed },
    { provide: 'lead', useValue: onElected },
  ];
  const app = await fixture.startApp({ providers, lock });
  const getWaiterCount = async () => (await app.get(LockService).inspect('feed'))?.waiting;
  return { app, leases: app.get(Feed).leases, getWaiterCount };
}

it('calls the method on one instance, which remains leader after the method returns', async () => {
  const apps = [await startApp(), await startApp(), await startApp()];
  await waitUntil(async () => (await apps[0]!.getWaiterCount()) === 2);
  await waitUntil(() => apps.some((app) => app.leases.length > 0));
  expect(apps.flatMap((app) => app.leases.map((lease) => lease.held))).toEqual([true]);
});

it('transfers leadership at shutdown, after the method has returned', async () => {
  const barrier = new Barrier();
  const first = await startApp((lease) => once(lease.signal, 'abort').then(() => barrier.wait()));
  await waitUntil(() => first.leases.length);
  const second = await startApp();
  await waitUntil(async () => (await second.getWaiterCount()) === 1);

  const pendingClose = first.app.close();
  await barrier.reached;
  expect([await second.getWaiterCount(), second.leases]).toEqual([1, []]);
  barrier.open();
  await pendingClose;
  const nextLease = await waitUntil(() => second.leases[0], { timeoutMs: 10_000 });
  expect(nextLease.fencingToken).toBeGreaterThan(first.leases[0]!.fencingToken);
});

it('logs an error that the method throws, and rejoins the election', async () => {
  const { leases } = await startApp(() => Promise.reject(new Error('feed refused')));
  await waitUntil(() => leases.length >= 2);
  expect(leases[0]!.signal.aborted).toBe(true);
  expect(fixture.logs.error[0]).toContain('feed refused');
});

it('steps down during an outage before its key expires, and elects one leader after recovery', async () => {
  const proxy = await fixture.startProxy();
  const lock = { redis: proxy.url, ttl: '2s', timeout: '1s' };
  const apps = [await startApp(undefined, lock), await startApp(undefined, lock)];
  const getLeaderLeases = () => apps.flatMap((app) => app.leases).filter((lease) => lease.held);
  const formerLeaderLease = await waitUntil(() => getLeaderLeases()[0]);

  proxy.refuseConnections();
  await waitUntil(async () => !(await fixture.isLocked('feed')));
  expect(getLeaderLeases()).toEqual([]);
  await waitUntil(() => formerLeaderLease.signal.aborted);

  await proxy.clearFaults();
  await waitUntil(
    async () => getLeaderLeases().length > 0 && (await apps[0]!.getWaiterCount()) === 1,
  );
  expect(getLeaderLeases()).toHaveLength(1);
});

it('boots and closes while Redis is down', async () => {
  const { app, leases } = await startApp(undefined, await fixture.createOutageOptions());
  await app.close();
  expect(leases).toEqual([]);
});

it('calls an inherited @OnLeadership method', async () => {
  class Subclass extends Feed {}
  const app = await fixture.startApp({
    providers: [Subclass, { provide: 'lead', useValue: () => {} }],
  });
  expect((await waitUntil(() => app.get(Subclass).leases[0])).key).toBe('feed');
});

it.each([Scope.REQUEST, Scope.TRANSIENT])(
  'rejects a provider of scope %d at startup',
  async (scope) => {
    const providers = [
      { provide: Feed, useClass: Feed, scope },
      { provide: 'lead', useValue: () => {} },
    ];
    // A MemoryLockStore does not need close(), which Nest 11 rejects after a failed init().
    const imports = [RedisLockModule.forRoot({ store: new MemoryLockStore() })];
    const app = await fixture.compileBareModule({ imports, providers });
    await expect(app.init()).rejects.toThrow('a singleton instance of Feed');
  },
);

it.each([
  [{}, 'key: undefined is not a key'],
  [{ key: 'a', ttl: 5000 }, 'ttl: 5000 is ambiguous'],
  [{ key: 'a', wait: '1s' }, 'wait: there is no such option'],
])('throws for the options %j at class definition', (options, message) => {
  expect(() => OnLeadership(options as OnLeadershipOptions)).toThrow(message);
});

it.each(['OOM', 'holds a hash'])('logs once that no leader can be elected: %s', async (cause) => {
  const { client } = fixture.redis;
  const restoreRedis = () =>
    Promise.all([client.del('feed'), client.config('SET', 'maxmemory', 0)]);
  fixture.closeAfterTest({ close: restoreRedis });
  await (cause === 'OOM' ? client.config('SET', 'maxmemory', 1) : client.hset('feed', 'a', 1));
  const { leases } = await startApp();
  await sleep(1700);
  expect(fixture.logs.warn).toEqual([expect.stringContaining(cause)]);

  await restoreRedis();
  await waitUntil(() => leases.length);
});
