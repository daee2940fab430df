import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { startTls } from '../../harness/redis/topologies.ts';
import { AppFixture } from '../support/app-fixture.ts';
import { blockEventLoop, STALE_TICKET_MS, waitForWaiterCount } from '../support/locks.ts';
import { TestProcess } from '../support/process.ts';
import { waitUntil } from '../../harness/wait-until.ts';

const fixture = new AppFixture();
const WAIT = { wait: '20s' };

async function countScriptCalls(): Promise<number> {
  const statistics = await fixture.redis.client.info('commandstats');
  return Number(/cmdstat_evalsha:calls=(\d+)/.exec(statistics)![1]);
}

async function waitForSubscriberCount(count: number): Promise<void> {
  await waitUntil(async () => (await fixture.redis.client.pubsub('CHANNELS')).length === count);
}

describe.each([
  ['fresh', 0],
  ['stale', STALE_TICKET_MS],
])('a waiter with a %s ticket', (_name, delayMs) => {
  it('has a valid lease after its callback blocks the event loop for 1.2 s', async () => {
    const [holder, waiter] = [await fixture.createLockService(), await fixture.createLockService()];
    const lease = await holder.acquire('k');
    const call = waiter.withLock(
      'k',
      async (waiterLease) => {
        blockEventLoop(1200);
        const { held } = waiterLease;
        await waiterLease.extend();
        return held;
      },
      WAIT,
    );
    await waitForWaiterCount(holder, 'k', 1);
    await sleep(delayMs);
    await lease.release();
    expect(await call).toBe(true);
  });

  it('keeps its lock when Redis stalls for 1.2 s just after the handoff', async () => {
    const proxy = await fixture.startProxy();
    const [holder, waiter] = [
      await fixture.createLockService(),
      await fixture.createLockService({ redis: proxy.url }),
    ];
    const lease = await holder.acquire('k');
    const call = waiter.withLock('k', () => sleep(1300, 'done'), WAIT);
    await waitForWaiterCount(holder, 'k', 1);
    await sleep(delayMs);
    proxy.pauseTraffic('requests');
    await lease.release();
    await sleep(1200);
    await proxy.clearFaults();
    expect(await call).toBe('done');
  });

  it('excludes a competitor over TLS while the callback of another key blocks', async () => {
    const { server, options } = fixture.use(await startTls());
    const competitor = await fixture.createLockService({ redis: server.url });
    const lease = await competitor.acquire(['a', 'b']);
    const waiter = fixture.use(
      new TestProcess(new URL('apps/blocking-waiter.ts', import.meta.url), {
        args: [JSON.stringify(options)],
      }),
    );
    for (const key of ['a', 'b']) await waitForWaiterCount(competitor, key, 1);
    await sleep(delayMs);
    await lease.release();
    await waiter.receive('started');
    await sleep(1200);
    const leases = await Promise.all(['a', 'b'].map((key) => competitor.tryAcquire(key)));
    await sleep(600);

    // An unconfirmed reservation may go to the competitor, but then its callback must not start.
    const startedCount = waiter.messages.length;
    expect(startedCount + leases.filter(Boolean).length).toBe(2);
  });
});

it('grants the next waiter of the releasing process without an extra round trip', async () => {
  const locks = await fixture.createLockService();
  await waitForSubscriberCount(1);
  const lease = await locks.acquire('k');
  const calls = Array.from({ length: 50 }, () => locks.withLock('k', () => {}, WAIT));
  await waitForWaiterCount(locks, 'k', 50);
  await sleep(STALE_TICKET_MS);
  const initialCount = await countScriptCalls();
  await lease.release();
  await Promise.all(calls);
  // One release per call, plus a few polls.
  expect((await countScriptCalls()) - initialCount).toBeLessThan(65);
});

it('does not start a callback whose lease expired while an earlier callback blocked', async () => {
  const locks = await fixture.createLockService();
  await locks.ping();
  const validAtStart: boolean[] = [];
  const calls = ['a', 'b', 'c', 'd'].map((key) =>
    locks.withLock(
      key,
      ({ held }) => {
        validAtStart.push(held);
        if (key === 'b') blockEventLoop(600);
      },
      { ttl: '500ms' },
    ),
  );
  const results = await Promise.allSettled(calls);
  expect(validAtStart).toEqual([true, true]);
  expect(results[3]).toMatchObject({ reason: { name: 'LockUnavailableError' } });
});

it('requeues 1,000 readers that missed their handoff with a linear number of operations', async () => {
  const proxy = await fixture.startProxy();
  const [writer, readers] = [
    await fixture.createLockService(),
    await fixture.createLockService({ redis: proxy.url }),
  ];
  await waitForSubscriberCount(2);
  const lease = await writer.acquire('k');
  const reads = Array.from({ length: 1000 }, () =>
    readers.withLock('k', () => {}, { ...WAIT, mode: 'read' }),
  );
  await waitForWaiterCount(writer, 'k', 1000);
  const nextWrite = writer.acquire('k', WAIT);
  await waitForWaiterCount(writer, 'k', 1001);
  await sleep(STALE_TICKET_MS);

  proxy.pauseTraffic();
  await lease.release();
  const nextLease = await nextWrite;
  await fixture.redis.client.config('RESETSTAT');
  await proxy.clearFaults();
  await waitForWaiterCount(writer, 'k', 1000);
  // The reply arrives only after those of all earlier polls.
  await readers.ping();
  await nextLease.release();
  await Promise.all(reads);

  const statistics = await fixture.redis.client.info('commandstats');
  expect(Number(/cmdstat_zadd:calls=(\d+)/.exec(statistics)![1])).toBeLessThan(20 * 1000);
});

it('serves a process in FIFO order, with one warning, while maxclients refuses its subscriber', async () => {
  const { client } = fixture.redis;
  const proxy = await fixture.startProxy();
  const [other, limited] = [
    await fixture.createLockService(),
    await fixture.createLockService({ redis: proxy.url }),
  ];
  await waitForSubscriberCount(2);
  const lease = await other.acquire('k');
  const order: string[] = [];
  const calls = [limited.withLock('k', () => order.push('queued before'), WAIT)];
  await waitForWaiterCount(other, 'k', 1);

  await client.config('SET', 'maxclients', 1);
  fixture.closeAfterTest({ close: () => client.config('SET', 'maxclients', 1000) });
  proxy.connections.find((connection) => connection.isSubscriber)!.close();
  await waitUntil(() => fixture.logs.warn.length);
  calls.push(limited.withLock('k', () => order.push('queued after'), WAIT));
  await waitForWaiterCount(other, 'k', 2);
  calls.push(other.withLock('k', () => order.push('other'), WAIT));
  await waitForWaiterCount(other, 'k', 3);
  await lease.release();
  await Promise.all(calls);

  expect(order).toEqual(['queued before', 'queued after', 'other']);
  expect(fixture.logs.warn).toEqual([expect.stringContaining('waiters poll')]);
});
