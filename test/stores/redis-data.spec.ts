import { hash } from 'node:crypto';
import { once } from 'node:events';
import { expect, it } from '@jest/globals';
import { Redis, type RedisOptions } from 'ioredis';
import type { LockKey, LockOptions } from '../../lib/index.ts';
import { buildBatchScript } from '../../lib/stores/redis/protocol/lua/batch-script.ts';
import { Opcode } from '../../lib/stores/redis/protocol/opcodes.ts';
import { AppFixture } from '../support/app-fixture.ts';
import { waitForWaiterCount } from '../support/locks.ts';

const fixture = new AppFixture();

it('names the cause when a key holds data, without affecting the data or the rest of the batch', async () => {
  const { client } = fixture.redis;
  const locks = await fixture.createLockService();
  await client.multi().hset('hash', 'a', 1).expire('hash', 60).set('string', 'data').exec();
  const [before, hash, list, string, after] = await Promise.allSettled(
    ['before', 'hash', ['another', 'hash'], 'string', 'after'].map((key) => locks.tryAcquire(key)),
  );
  expect([before, after]).toMatchObject([
    { value: { key: 'before' } },
    { value: { key: 'after' } },
  ]);
  for (const result of [hash, list])
    expect(result).toMatchObject({ reason: { message: expect.stringContaining('holds a hash') } });
  expect(string).toMatchObject({ value: null });
  expect(fixture.logs.warn).toEqual([expect.stringMatching(/"string".*no expiry/)]);
  for (const key of ['hash', 'string'])
    await expect(locks.forceRelease(key)).rejects.toThrow('not written by this library');
  expect([
    await client.hgetall('hash'),
    await client.get('string'),
    await client.exists('another'),
  ]).toEqual([{ a: '1' }, 'data', 0]);
});

it('exposes no application data through inspect', async () => {
  await fixture.redis.client.set('session:1', 'private');
  expect(await (await fixture.createLockService()).inspect('session:1')).toEqual({
    mode: 'write',
    holders: [{ owner: 'external', remainingMs: Infinity }],
    waiting: 0,
  });
});

it('treats keys with special characters as ordinary, distinct keys', async () => {
  const plainKeys = [
    'a b',
    'a\nb',
    'a|b',
    '{a}',
    'a{',
    '\0',
    '🔒',
    '\ufffd',
    '%s"\\',
    'é'.repeat(2048),
    'x~lock:fence',
  ];
  const escapedKeys = [
    '\ud800',
    '\ud801',
    '~lock:fence',
    '~lock:ledger:a b',
    '~lock:key:"\\ud800"',
  ];
  const keys = [...plainKeys, ...escapedKeys];
  const [locks, competitor] = [
    await fixture.createLockService(),
    await fixture.createLockService(),
  ];
  const leases = await Promise.all(keys.map((key) => locks.acquire(key)));
  expect(await fixture.redis.client.mget(plainKeys)).toEqual(
    leases.slice(0, plainKeys.length).map((lease) => lease.value),
  );
  const waits = keys.map((key) => competitor.withLock(key, (lease) => lease.key, { wait: '10s' }));
  for (const key of keys) await waitForWaiterCount(locks, key, 1);
  for (const lease of leases) expect(await lease.release()).toBe(true);
  expect(await Promise.all(waits)).toEqual(keys);
  expect(await fixture.redis.client.keys('*')).toEqual(['~lock:fence']);
});

it('writes complete key names under a non-ASCII prefix', async () => {
  const keyPrefix = 'замок🔒:';
  const [locks, competitor] = [
    await fixture.createLockService({ keyPrefix }),
    await fixture.createLockService({ keyPrefix }),
  ];
  const lease = await locks.acquire('é');
  const waiting = competitor.withLock('é', () => 'ran', { wait: '10s' });
  await waitForWaiterCount(locks, 'é', 1);
  expect((await fixture.redis.client.keys('*')).sort()).toEqual(
    ['~lock:fence', '~lock:ledger:é', 'é'].map((name) => keyPrefix + name),
  );
  await lease.release();
  expect(await waiting).toBe('ran');
});

it('unlocks by a non-ASCII value', async () => {
  await fixture.redis.client.set('k', 'владелец\r\n🔒', 'PX', 60_000);
  expect(await (await fixture.createLockService()).getLock('k', 'владелец\r\n🔒').unlock()).toBe(
    true,
  );
  expect(await fixture.isLocked('k')).toBe(false);
});

it('returns the result of each operation of a mixed batch at its index', async () => {
  const [locks, competitor] = [
    await fixture.createLockService(),
    await fixture.createLockService(),
  ];
  const [kept, lost, contended, freed] = await Promise.all(
    ['kept', 'lost', 'awaited', 'freed'].map((key) => locks.acquire(key)),
  );
  await Promise.all([fixture.holdKey('lost'), fixture.holdKey('held')]);
  const waiting = competitor.withLock('awaited', () => 'ran', { wait: '10s' });
  await waitForWaiterCount(locks, 'awaited', 1);

  const tryAcquireKey = async (key: LockKey, options?: LockOptions) =>
    (await locks.tryAcquire(key, options))?.key ?? null;
  const results = await Promise.all([
    tryAcquireKey('a'),
    tryAcquireKey('held'),
    tryAcquireKey(['b', 'held']),
    tryAcquireKey(['c', 'd'], { ttl: '7s' }),
    lost!.release(),
    contended!.release(),
    freed!.release(),
    kept!.extend('1h'),
    tryAcquireKey('r', { mode: 'read' }),
    tryAcquireKey('r', { mode: 'read' }),
    tryAcquireKey('r'),
    tryAcquireKey('freed'),
  ]);

  expect(results).toEqual([
    'a',
    null,
    null,
    ['c', 'd'],
    false,
    true,
    true,
    undefined,
    'r',
    'r',
    null,
    'freed',
  ]);
  expect(await waiting).toBe('ran');
  expect(await fixture.redis.client.mget('b', 'lost')).toEqual([null, 'someone else']);
  expect(await fixture.redis.client.ttl('kept')).toBeGreaterThan(3000);
});

it('keeps a log message on one line when the key has control characters', async () => {
  const key = 'a\nb\r\u2028\u0085\u001b[2J';
  await (
    await fixture.createLockService()
  )
    .withLock(key, () => fixture.deleteKey(key))
    .catch(() => {});
  expect(fixture.logs.warn).toEqual([expect.stringMatching(/^[ -~]+$/)]);
});

it.each<RedisOptions>([
  { keyPrefix: 'client:' },
  { db: 3 },
  { stringNumbers: true },
  { lazyConnect: true },
  { enableAutoPipelining: true },
  { protocol: 2 },
  { replyMapping: 'resp3' },
])(
  'behaves the same with a client that has %p, and does not modify its options',
  async (options) => {
    const client = new Redis(fixture.redis.url, options);
    fixture.closeAfterTest({ close: () => client.disconnect() });
    const before = { ...client.options };
    const locks = await fixture.createLockService({ redis: client, keyPrefix: 'app:' });
    const lease = await locks.acquire('k');
    expect(await client.get('app:k')).toBe(lease.value);
    const next = locks.withLock('k', ({ fencingToken }) => fencingToken, { wait: '10s' });
    await waitForWaiterCount(locks, 'k', 1);
    await lease.release();
    expect(await next).toBeGreaterThan(lease.fencingToken);
    expect(client.options).toEqual(before);
  },
);

it('ends the leases of readers whose key was deleted, and does not restore them beside a writer', async () => {
  const locks = await fixture.createLockService();
  const readers = await Promise.all(
    [1, 2].map(() => locks.acquire('k', { mode: 'read', ttl: '2s' })),
  );
  const lost = Promise.all(readers.map(({ signal }) => once(signal, 'abort')));
  await fixture.deleteKey('k');
  const writer = await locks.acquire('k');
  await lost;
  expect((await locks.inspect('k'))!.holders).toMatchObject([{ owner: writer.value }]);
});

it('restores a key during the restart grace period only for a renewal with a nonzero TTL', async () => {
  const { client } = fixture.redis;
  const [keys, value] = [['~lock:fence', 'k', '~lock:ledger:k'], '~lock:h:1:r:1'];
  const sendRenewal = (ttlMs: number) =>
    client.eval(
      buildBatchScript(),
      3,
      ...keys,
      Date.now() * 1000,
      Opcode.renew,
      ttlMs,
      7,
      1,
      1,
      value,
    );

  // A quorum sends a TTL of 0 before the callback starts, and must not count a key about to expire.
  expect(await sendRenewal(0)).toEqual([expect.any(Number), 1, 0]);
  expect(await client.get('k')).toBeNull();

  expect(await sendRenewal(60_000)).toEqual([expect.any(Number)]);
  expect(await client.get('k')).toBe(value);
  expect(await client.pttl('k')).toBeGreaterThan(30_000);
});

it('names the ledger of a long key by its digest', async () => {
  const locks = await fixture.createLockService();
  const [shortKey, longKey] = ['x'.repeat(256), 'x'.repeat(257)];
  await Promise.all(
    [shortKey, shortKey, longKey, longKey].map((key) => locks.acquire(key, { permits: 2 })),
  );
  expect((await fixture.redis.client.keys('~lock:ledger:*')).sort()).toEqual([
    `~lock:ledger:${shortKey}`,
    `~lock:ledger:~lock:sha256:${hash('sha256', longKey, 'base64url')}`,
  ]);
});

it('reads and writes the stored format', async () => {
  const { client } = fixture.redis;
  const now = Date.now();
  await client.set('~lock:fence', '5000000000000000 6000000000000000');
  await client.set('k', '~lock:shared/3', 'PX', 60_000);
  await client.zadd(
    '~lock:ledger:k',
    now + 60_000,
    '~lock:h:1:r:1/3',
    now + 60_000,
    '~lock:h:1:r:2/5',
  );
  await client.set('free', 'x', 'PX', 60_000);
  await client.zadd('~lock:ledger:free', now * 1000, '~lock:h:1:r:3 1000 -1');
  await client.del('free');

  const locks = await fixture.createLockService();
  const lease = await locks.acquire('k', { permits: 4 });
  expect(lease.value).toMatch(/^~lock:[\w.-]+:\d+:[\w-]+:\d+\/4$/);
  expect(lease.fencingToken).toBe(6_000_000_000_000_001);
  expect(await locks.tryAcquire('k', { permits: 4 })).toBeNull();
  expect(Number(await client.zscore('~lock:ledger:k', lease.value))).toBeGreaterThan(now);
  expect(await locks.tryAcquire('free')).toBeNull();
  expect(await client.get('free')).toBe('~lock:h:1:r:3');
});
