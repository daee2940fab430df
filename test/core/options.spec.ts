import { inspect } from 'node:util';
import { describe, expect, it } from '@jest/globals';
import { Cluster, Redis } from 'ioredis';
import { parseDuration, parseTtl } from '../../lib/common/duration.ts';
import {
  type LockKey,
  type LockOptions,
  RedisLockModule,
  type RedisLockModuleOptions,
} from '../../lib/index.ts';
import {
  parseRedisTarget,
  type RedisTarget,
} from '../../lib/stores/redis/topology/redis-target.ts';
import { AppFixture } from '../support/app-fixture.ts';

const fixture = new AppFixture();

describe('durations', () => {
  it.each([
    ['250ms', 250],
    ['30s', 30_000],
    ['5M', 300_000],
    ['1.5h', 5_400_000],
    [' 2 Minutes ', 120_000],
    ['1d', 86_400_000],
    [5, 5000],
    [0.25, 250],
    ['999', 999_000],
    ['0.1ms', 1],
  ])('parses the ttl %p as %p ms', (ttl, expectedMs) => {
    expect(parseTtl('ttl', ttl)).toBe(expectedMs);
  });

  it('parses a Temporal.Duration', () => {
    expect(parseTtl('ttl', Temporal.Duration.from({ weeks: 1, seconds: 1 }))).toBe(604_801_000);
  });

  it.each([
    [0, 0],
    ['0', 0],
    [Infinity, Infinity],
    ['Infinity', Infinity],
  ])('parses the unitless wait %p', (wait, expectedMs) => {
    expect(parseDuration('wait', wait)).toBe(expectedMs);
  });
});

describe('input validation before any Redis request', () => {
  it.each<[unknown, RegExp]>([
    [{ ttl: 5000 }, /^ttl: 5000 is ambiguous.*'5000ms' or '5000s'/],
    [{ ttl: '5000' }, /^ttl: 5000 is ambiguous/],
    [{ wait: 5 }, /^wait: 5 is ambiguous.*'5ms' or '5s'/],
    ...[0, '0s', Infinity, NaN, -1, '-5s', 'soon', '', null, {}].map((ttl): [unknown, RegExp] => [
      { ttl },
      /^ttl: .*Write/,
    ]),
    [{ tll: '5s' }, /^tll: there is no such option.*ttl/],
    [{ mode: 'shared' }, /^mode: /],
    [{ permits: 0 }, /^permits: /],
    [{ permits: 1.5 }, /^permits: /],
    [{ permits: 2, mode: 'read' }, /^permits: /],
    [{ renew: 'false' }, /^renew: /],
    [{ signal: new AbortController() }, /^signal: /],
    [{ holdAtLeast: Infinity }, /^holdAtLeast: /],
    [{ holdAtLeast: '9999y', permits: 2 }, /^holdAtLeast: .*100 years/],
    [{ holdAtLeast: '2s', holdAtMost: '1s' }, /^holdAtMost: /],
    [5, /^options: /],
  ])('rejects the lock options %p', async (options, message) => {
    const locks = await fixture.createLockService(await fixture.createOutageOptions());
    await expect(locks.acquire('k', options as LockOptions)).rejects.toThrow(message);
  });

  it.each<[string, unknown]>([
    ['empty', ''],
    ['undefined', undefined],
    ['a number', 7],
    ['over the byte limit', 'é'.repeat(2049)],
    ['an empty list', []],
    ['a list with an undefined element', ['a', undefined]],
    ['a list of over 1,000 keys', Array.from({ length: 1001 }, (_, i) => `k${i}`)],
  ])('rejects a key that is %s', async (_name, key) => {
    const locks = await fixture.createLockService(await fixture.createOutageOptions());
    await expect(locks.withLock(key as LockKey, () => 1)).rejects.toThrow(/^key: /);
    expect(() => locks.getLock(key as LockKey)).toThrow(/^key: /);
  });

  it.each<[unknown, RegExp]>([
    [{ timeout: 2000 }, /^timeout: 2000 is ambiguous/],
    [{ timeout: 0 }, /^timeout: /],
    [{ restartGrace: Infinity }, /^restartGrace: /],
    [{ replicaAcks: -1 }, /^replicaAcks: /],
    [{ keyPrefix: 7 }, /^keyPrefix: /],
    [{ redis: '' }, /^redis: /],
    [{ redis: 'http://127.0.0.1:1' }, /^redis: /],
    [{ redis: { url: 'redis://127.0.0.1:1' } }, /^redis: /],
    [{ redis: { host: '127.0.0.1', port: NaN } }, /^redis: NaN is not a port/],
    [{ redis: undefined, store: {} }, /^store: /],
    [{ quorum: [] }, /^redis and quorum: /],
  ])('rejects the module options %p', async (lock, message) => {
    await expect(fixture.compileModule({ lock: lock as RedisLockModuleOptions })).rejects.toThrow(
      message,
    );
  });
});

// The targets are only parsed, so no case can open a connection.
describe('the redis option', () => {
  const URL_TEXT = 'redis://:hunter2@127.0.0.1:1';

  it.each<[string, unknown, string]>([
    ['a URL in double quotes', `"${URL_TEXT}"`, 'quotes'],
    ['a URL in single quotes', `'${URL_TEXT}'`, 'quotes'],
    ['a password with #', 'redis://app:12#hunter2@127.0.0.1:1', "'#'"],
    ['a password with /', 'redis://app:12/hunter2@127.0.0.1:1', 'database number'],
    ['a password with ?', 'redis://app:12?hunter2@127.0.0.1:1', "'?'"],
    ['a password with %', 'redis://:hunter2%@127.0.0.1:1', "'%'"],
    ['a URL with no host', 'redis://', 'no host'],
    ['an assignment', `REDIS_URL=${URL_TEXT}`, 'not a Redis URL'],
    ['a connection string', '127.0.0.1:1,password=hunter2', 'host or port'],
    ['{ socket }', { socket: { host: '127.0.0.1', port: 1 }, password: 'hunter2' }, "'socket'"],
    ['{ uri }', { uri: URL_TEXT }, "'uri'"],
    ['{ connection }', { connection: { host: '127.0.0.1', password: 'hunter2' } }, "'connection'"],
    ['{ hostname }', { hostname: '127.0.0.1', port: 1 }, "'hostname'"],
    ['{ database }', { host: '127.0.0.1', database: 2 }, "'database'"],
    ['{ name } with no sentinels', { name: 'main' }, 'sentinels'],
    ['a URL as host', { host: URL_TEXT }, 'host name'],
    ['an empty host', { host: '' }, 'host name'],
    [
      'a URL as the host of a sentinel',
      { name: 'main', sentinels: [{ host: URL_TEXT }] },
      'host name',
    ],
    ['a URL object', new URL(URL_TEXT), 'instance of URL'],
    ['a promise', Promise.resolve(URL_TEXT), 'instance of Promise'],
    ['a client on a quoted URL', new Redis(`"${URL_TEXT}"`, { lazyConnect: true }), 'host name'],
    ['a Cluster on a quoted URL', new Cluster([`"${URL_TEXT}"`], { lazyConnect: true }), 'quotes'],
  ])(
    'rejects %s with an error that names the cause and omits the password',
    async (_name, target, cause) => {
      const error = await Promise.try(() => parseRedisTarget('redis', target as RedisTarget)).catch(
        (reason: unknown) => reason,
      );
      expect(error).toMatchObject({ message: expect.stringContaining(cause) });
      expect(inspect(error)).not.toContain('hunter2');
    },
  );

  it.each<[RedisTarget, object]>([
    [
      ' REDISS://app:p%23s@s@cache.example:6380/2 ',
      { host: 'cache.example', port: 6380, db: 2, password: 'p#s@s', tls: true },
    ],
    ['redis://[::1]:7000?family=6', { host: '::1', port: 7000, family: 6 }],
    ['redis_1:7000', { host: 'redis_1', port: 7000 }],
    ['7000', { host: 'localhost', port: 7000 }],
    ['/run/redis@1/redis.sock', { path: '/run/redis@1/redis.sock' }],
    [
      { password: 'secret', tls: {} },
      { host: 'localhost', port: 6379 },
    ],
    [{ host: 'cache.example', ttl: 60 } as RedisTarget, { host: 'cache.example' }],
  ])('parses %p', (target, server) => {
    expect(parseRedisTarget('redis', target)).toMatchObject({ server });
  });

  it('omits from the error a URL that is passed instead of the options', () => {
    expect(() => RedisLockModule.forRoot(URL_TEXT as never)).toThrow(/^options: a string is not/);
  });
});
