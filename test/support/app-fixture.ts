import { afterAll, afterEach, beforeAll } from '@jest/globals';
import type { INestApplication, LoggerService, ModuleMetadata } from '@nestjs/common';
import type { AbstractHttpAdapter } from '@nestjs/core';
import { Test, type TestingModule } from '@nestjs/testing';
import { LockService, RedisLockModule, type RedisLockModuleOptions } from '../../lib/index.ts';
import { TcpProxy } from '../../harness/redis/proxy.ts';
import { RedisServer } from '../../harness/redis/server.ts';

export interface AppOptions extends ModuleMetadata {
  lock?: RedisLockModuleOptions;
}

/** One Redis server per test file. The apps that a test starts are closed after that test. */
export class AppFixture {
  redis!: RedisServer;
  /** Log messages from the apps of the current test. */
  readonly logs = { log: [] as string[], warn: [] as string[], error: [] as string[] };
  readonly logger: LoggerService = {
    log: (message) => this.logs.log.push(String(message)),
    warn: (message) => this.logs.warn.push(String(message)),
    error: (message) => this.logs.error.push(String(message)),
  };
  #disposables = new AsyncDisposableStack();

  constructor() {
    beforeAll(async () => {
      this.redis = await RedisServer.start();
    });
    afterEach(async () => {
      await this.#disposables.disposeAsync();
      this.#disposables = new AsyncDisposableStack();
      for (const lines of Object.values(this.logs)) lines.length = 0;
      await this.redis.client.flushall();
    });
    afterAll(() => this.redis.stop());
  }

  /** The long timeout prevents false outages under CPU load. */
  get options(): RedisLockModuleOptions {
    return { redis: this.redis.url, restartGrace: 0, timeout: '10s' };
  }

  /** Closes `resource` after the test, in reverse order of registration. */
  closeAfterTest<T extends { close(): unknown }>(resource: T): T {
    return this.#disposables.adopt(resource, async () => {
      await resource.close();
    });
  }

  /** Compiles `metadata` without adding `RedisLockModule`. The caller closes the module. */
  compileBareModule(metadata: ModuleMetadata): Promise<TestingModule> {
    return Test.createTestingModule(metadata).setLogger(this.logger).compile();
  }

  /** Compiles a module with `RedisLockModule` on the fixture's Redis. The caller closes it. */
  compileModule({ lock, imports = [], ...metadata }: AppOptions = {}): Promise<TestingModule> {
    const locks = RedisLockModule.forRoot({ ...this.options, ...lock });
    return this.compileBareModule({ ...metadata, imports: [locks, ...imports] });
  }

  /** Starts an app without an HTTP server. */
  async startApp(options?: AppOptions): Promise<TestingModule> {
    return this.closeAfterTest(await this.compileModule(options)).init();
  }

  /** Returns the `LockService` of a new app. `quorum` or `store` replaces the fixture's Redis. */
  async createLockService(lock: RedisLockModuleOptions = {}): Promise<LockService> {
    const redisOverride = (lock.quorum ?? lock.store) && { redis: undefined };
    return (await this.startApp({ lock: { shutdownTimeout: 0, ...redisOverride, ...lock } })).get(
      LockService,
    );
  }

  /** Stops `resource` after the test, once the apps that were started later have closed. */
  use<T extends AsyncDisposable>(resource: T): T {
    return this.#disposables.use(resource);
  }

  /** Starts an app that listens on a free port. */
  async startHttpApp(
    options: AppOptions,
    adapter?: AbstractHttpAdapter,
  ): Promise<INestApplication> {
    const module = await this.compileModule(options);
    const applicationOptions = { forceCloseConnections: true };
    const app = adapter
      ? module.createNestApplication(adapter, applicationOptions)
      : module.createNestApplication(applicationOptions);
    await this.closeAfterTest(app).listen(0, '127.0.0.1');
    return app;
  }

  async startProxy(): Promise<TcpProxy> {
    return this.use(await TcpProxy.start(this.redis.port));
  }

  /** Options for an app whose Redis refuses connections. */
  async createOutageOptions(): Promise<RedisLockModuleOptions> {
    const proxy = await this.startProxy();
    proxy.refuseConnections();
    return { redis: proxy.url, timeout: '100ms' };
  }

  /** Locks `key` for 60 s, as an external client would. */
  async holdKey(key: string): Promise<void> {
    await this.redis.client.set(key, 'someone else', 'PX', 60_000);
  }

  async deleteKey(key: string): Promise<void> {
    await this.redis.client.del(key);
  }

  async isLocked(key: string): Promise<boolean> {
    return (await this.redis.client.exists(key)) === 1;
  }
}

/** Blocks callers of `wait()` until the test calls `open()`. */
export class Barrier {
  readonly #reached = Promise.withResolvers<void>();
  readonly #opened = Promise.withResolvers<void>();
  readonly reached = this.#reached.promise;
  readonly open: () => void = this.#opened.resolve;

  wait(): Promise<void> {
    this.#reached.resolve();
    return this.#opened.promise;
  }
}
