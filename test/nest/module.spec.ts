import { describe, expect, it } from '@jest/globals';
import { Injectable, Module, type ModuleMetadata } from '@nestjs/common';
import { ConfigModule, ConfigService } from '@nestjs/config';
import { NestFactory } from '@nestjs/core';
import { Redis } from 'ioredis';
import {
  DistributedLock,
  LockService,
  LockUnavailableError,
  MemoryLockStore,
  RedisLockModule,
  type RedisLockModuleOptions,
  type RedisLockOptions,
} from '../../lib/index.ts';
import { waitUntil } from '../../harness/wait-until.ts';
import { AppFixture } from '../support/app-fixture.ts';

const fixture = new AppFixture();

@Injectable()
class Reports {
  @DistributedLock({ key: 'report' })
  async build(): Promise<boolean> {
    return fixture.isLocked('report');
  }
}

async function createLockService(metadata: ModuleMetadata): Promise<LockService> {
  return fixture.closeAfterTest(await fixture.compileBareModule(metadata)).get(LockService);
}

function measureLeaseTtlMs(locks: LockService, redisKey = 'a'): Promise<number> {
  return locks.withLock('a', () => fixture.redis.client.pttl(redisKey));
}

describe('forRoot', () => {
  it('requires no argument, and is global by default', () => {
    expect(RedisLockModule.forRoot()).toMatchObject({ module: RedisLockModule, global: true });
  });

  it('locks after compile(), without init()', async () => {
    const module = fixture.closeAfterTest(await fixture.compileModule({ providers: [Reports] }));
    expect(await module.get(Reports).build()).toBe(true);
  });

  it('uses the default for an option that is undefined', async () => {
    const lock = {
      ttl: undefined,
      keyPrefix: undefined,
      shutdownTimeout: undefined,
      isGlobal: undefined,
      globalInterceptor: undefined,
    };
    const app = await fixture.startApp({ lock });
    expect(await measureLeaseTtlMs(app.get(LockService))).toBeGreaterThan(20_000);
    expect(await measureLeaseTtlMs(app.get(LockService))).toBeLessThanOrEqual(30_000);
    expect(RedisLockModule.forRoot(lock).global).toBe(true);
  });

  it.each([
    [{ host: 'redis' }, /host: there is no such option.*redis, quorum/],
    [{ ttl: 5000 }, /ttl: 5000 is ambiguous/],
    [{ shutdownTimeout: '10' }, /shutdownTimeout: 10 is ambiguous/],
    [{ onHeld: 'wait' }, /onHeld: 'wait' is not a valid value/],
    [{ isGlobal: 'yes' }, /isGlobal: 'yes' is not a boolean/],
  ])('rejects the options %j at startup', async (lock, message) => {
    const compileModule = async () =>
      fixture.compileModule({ lock: lock as RedisLockModuleOptions });
    await expect(compileModule()).rejects.toThrow(message);
  });

  it('is available to other modules unless isGlobal is false, in which case the error names the import', async () => {
    @Module({ providers: [Reports] })
    class FeatureModule {}

    expect(await (await fixture.startApp({ imports: [FeatureModule] })).get(Reports).build()).toBe(
      true,
    );
    const lock = {
      redis: undefined,
      timeout: undefined,
      restartGrace: undefined,
      store: new MemoryLockStore(),
    };
    await expect(
      fixture.compileModule({ imports: [FeatureModule], lock: { ...lock, isGlobal: 'false' } }),
    ).rejects.toThrow('RedisLockModule.forRoot()');
  });

  it('starts while Redis is down, logs the outage once, and locks after Redis recovers', async () => {
    const proxy = await fixture.startProxy();
    proxy.refuseConnections();
    const app = await fixture.startApp({
      providers: [Reports],
      lock: { redis: proxy.url, timeout: '300ms' },
    });
    await expect(app.get(Reports).build()).rejects.toThrow(LockUnavailableError);
    await expect(app.get(LockService).ping()).rejects.toThrow(LockUnavailableError);
    expect([...fixture.logs.warn, ...fixture.logs.error]).toHaveLength(1);

    await proxy.clearFaults();
    expect(await waitUntil(() => app.get(Reports).build())).toBe(true);
  });

  it('does not close a user-supplied client', async () => {
    const redis = new Redis(fixture.redis.url);
    fixture.closeAfterTest({ close: () => redis.disconnect() });
    const app = await fixture.startApp({ providers: [Reports], lock: { redis } });
    expect(await app.get(Reports).build()).toBe(true);
    await app.close();
    expect(await redis.ping()).toBe('PONG');
  });

  it('works in a standalone application context', async () => {
    @Module({ imports: [RedisLockModule.forRoot(fixture.options)], providers: [Reports] })
    class ScriptModule {}

    const app = await NestFactory.createApplicationContext(ScriptModule, {
      logger: fixture.logger,
    });
    const reports = fixture.closeAfterTest(app).get(Reports);
    expect(await reports.build()).toBe(true);
    await fixture.holdKey('report');
    expect(await reports.build()).toBeNull();
  });
});

describe('forRootAsync', () => {
  it('accepts string values from @nestjs/config, as in environment variables', async () => {
    const environment = {
      REDIS_URL: fixture.redis.url,
      TTL: '120',
      PREFIX: 'shop:',
      TIMEOUT: '10s',
      GRACE: '0',
      ACKS: '0',
    };
    const locks = await createLockService({
      imports: [
        RedisLockModule.forRootAsync({
          imports: [await ConfigModule.forRoot({ ignoreEnvFile: true, load: [() => environment] })],
          inject: [ConfigService],
          useFactory: (config: ConfigService) => ({
            redis: config.getOrThrow<string>('REDIS_URL'),
            ttl: config.get<string>('TTL'),
            keyPrefix: config.get<string>('PREFIX'),
            timeout: config.get<string>('TIMEOUT'),
            restartGrace: config.get<string>('GRACE'),
            replicaAcks: config.get<string>('ACKS'),
            shutdownTimeout: config.get<string>('NOT_SET'),
          }),
        }),
      ],
    });
    expect(await measureLeaseTtlMs(locks, 'shop:a')).toBeGreaterThan(100_000);
  });

  @Injectable()
  class LockConfig {
    async create(): Promise<RedisLockOptions> {
      return { ...fixture.options, ttl: '2m' };
    }
  }
  @Module({ providers: [LockConfig], exports: [LockConfig] })
  class LockConfigModule {}

  it.each([
    ['useClass', { useClass: LockConfig }],
    ['useExisting', { imports: [LockConfigModule], useExisting: LockConfig }],
  ])('reads options from %s', async (_name, options) => {
    const locks = await createLockService({ imports: [RedisLockModule.forRootAsync(options)] });
    expect(await measureLeaseTtlMs(locks)).toBeGreaterThan(100_000);
  });

  it('rejects ttl outside the factory, and isGlobal inside it', async () => {
    const misplacedOptions = { useClass: LockConfig, ttl: '5s' };
    expect(() => RedisLockModule.forRootAsync(misplacedOptions)).toThrow(
      'ttl: there is no such option',
    );
    const misconfiguredModule = RedisLockModule.forRootAsync({
      useFactory: () => ({ ...fixture.options, isGlobal: false }),
    });
    await expect(fixture.compileBareModule({ imports: [misconfiguredModule] })).rejects.toThrow(
      'Write it in forRootAsync({ isGlobal, ... })',
    );
  });

  it('throws without useFactory, useClass or useExisting', () => {
    expect(() => RedisLockModule.forRootAsync({})).toThrow('Set useFactory, useClass or');
  });
});
