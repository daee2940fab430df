// Version 0.1.0 and the current source, as two processes on one Redis.
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import type { LockOptions } from '../../lib/index.ts';
import { RedisServer } from '../../harness/redis/server.ts';
import { buildReleasedVersion, RELEASED_BUILD_URL } from '../../harness/released-build.ts';
import { CronInstances } from '../support/cron.ts';
import { STALE_TICKET_MS } from '../support/locks.ts';
import { TestProcess } from '../support/process.ts';
import { waitUntil } from '../../harness/wait-until.ts';
import type { Commands } from './apps/versioned-client.ts';

const WAIT_OPTIONS = { wait: '20s' };
const resources = new AsyncDisposableStack();
const clients: Record<string, Client> = {};
let redis: RedisServer;
let keyCount = 0;

class Client {
  readonly process: TestProcess<{ id: number; result: unknown }>;
  #lastId = 0;

  constructor(entryPoint: string) {
    const file = new URL('apps/versioned-client.ts', import.meta.url);
    this.process = resources.use(new TestProcess(file, { args: [entryPoint, redis.url] }));
  }

  async run<Name extends keyof Commands>(name: Name, ...args: Parameters<Commands[Name]>) {
    const id = ++this.#lastId;
    this.process.send({ id, name, args });
    const { result } = await this.process.receive((message) => message.id === id);
    return result as Awaited<ReturnType<Commands[Name]>>;
  }

  async waitForWaiterCount(key: string, count: number): Promise<void> {
    await waitUntil(async () => (await this.run('inspect', key))?.waiting === count);
  }
}

beforeAll(async () => {
  buildReleasedVersion();
  redis = resources.use(await RedisServer.start());
  clients.released = new Client(RELEASED_BUILD_URL);
  clients.current = new Client(new URL('../../lib/index.ts', import.meta.url).href);
  await Promise.all(Object.values(clients).map((client) => client.process.receive('ready')));
});
afterAll(() => resources.disposeAsync());

describe.each([
  ['released', 'current'],
  ['current', 'released'],
])('a %s instance together with a %s instance', (firstVersion, secondVersion) => {
  const createTestContext = () => ({
    first: clients[firstVersion]!,
    second: clients[secondVersion]!,
    key: `k${keyCount++}`,
  });

  it.each([0, STALE_TICKET_MS])(
    'hands off a lock with its full ttl after %d ms in the queue',
    async (delayMs) => {
      const { first, second, key } = createTestContext();
      const lease = await first.run('acquire', key);
      expect(await second.run('acquire', [key, `${key}:other`])).toBeNull();
      const pendingAcquire = second.run('acquire', key, WAIT_OPTIONS);
      await first.waitForWaiterCount(key, 1);
      await sleep(delayMs);
      expect(await first.run('release', lease!.value)).toBe(true);

      const nextLease = await pendingAcquire;
      expect(nextLease!.fencingToken).toBeGreaterThan(lease!.fencingToken);
      await waitUntil(async () => (await redis.client.pttl(key)) > 20_000, { timeoutMs: 900 });
      expect(await first.run('unlockByValue', key, nextLease!.value)).toBe(true);
    },
  );

  it('shares one FIFO queue, and dequeues a waiter when its wait times out', async () => {
    const { first, second, key } = createTestContext();
    const lease = await first.run('acquire', key);
    expect(await second.run('acquire', key, { wait: '50ms' })).toBeNull();
    const order: number[] = [];
    const calls: Promise<unknown>[] = [];
    for (const [index, client] of [second, first, first, second, first].entries()) {
      const acquireAndRelease = async () => {
        const waiterLease = await client.run('acquire', key, WAIT_OPTIONS);
        order.push(index);
        await client.run('release', waiterLease!.value);
      };
      calls.push(acquireAndRelease());
      await first.waitForWaiterCount(key, index + 1);
    }
    await first.run('release', lease!.value);
    await Promise.all(calls);
    expect(order).toEqual([0, 1, 2, 3, 4]);
  });

  it.each<[LockOptions, LockOptions]>([
    [{ permits: 2 }, { permits: 2 }],
    [{ mode: 'read' }, {}],
  ])(
    'shares a lock with %p, and then denies an acquire with %p',
    async (sharedOptions, conflictingOptions) => {
      const { first, second, key } = createTestContext();
      const firstLease = await first.run('acquire', key, sharedOptions);
      const secondLease = await second.run('acquire', key, sharedOptions);
      for (const client of [first, second]) {
        expect(await client.run('acquire', key, conflictingOptions)).toBeNull();
        expect((await client.run('inspect', key))?.holders).toHaveLength(2);
      }
      expect(await first.run('release', firstLease!.value)).toBe(true);
      expect(await second.run('release', secondLease!.value)).toBe(true);
    },
  );

  it('acquires permits on a key after a failed release by the other version', async () => {
    const { first, second, key } = createTestContext();
    const lease = await first.run('acquire', key, { permits: 2 });
    await redis.client.del(key);
    expect(await first.run('release', lease!.value)).toBe(false);
    for (const isGranted of [true, true, false]) {
      expect((await second.run('acquire', key, { permits: 2 })) !== null).toBe(isGranted);
    }
  });

  it('keeps its lock when Redis restarts without its data', async () => {
    const { first, second, key } = createTestContext();
    const lease = await first.run('acquire', key);
    await redis.restart();
    expect(await second.run('acquire', key)).toBeNull();
    expect(await first.run('release', lease!.value)).toBe(true);
  });
});

it.each([1, 3])(
  'limits concurrent holders to exactly %d while both versions contend',
  async (permits) => {
    const key = `k${keyCount++}`;
    const runs = Object.values(clients).map((client) => client.run('contend', key, { permits }));
    expect(Math.max(...(await Promise.all(runs)))).toBe(permits);
  },
);

it.each([
  ['released', 'current'],
  ['current', 'released'],
])(
  'runs each cron tick once when a %s instance fires 300 ms before a %s instance',
  async (firstVersion, secondVersion) => {
    const [first, second] = [firstVersion, secondVersion].map((version) => ({
      lock: { redis: redis.url, keyPrefix: `${firstVersion}:` },
      entryPoint: version === 'released' ? RELEASED_BUILD_URL : undefined,
    }));
    await using instances = new CronInstances([first!, { ...second!, skewMs: -300 }]);
    expect(await instances.countRuns(await instances.waitUntilReady())).toEqual([1, 1, 1]);
  },
);
