import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from '@jest/globals';
import { Test } from '@nestjs/testing';
import { Cluster, type ClusterOptions } from 'ioredis';
import {
  type Lease,
  type LockKey,
  LockService,
  LockUnavailableError,
  RedisLockModule,
  type RedisLockModuleOptions,
} from '../../lib/index.ts';
import { TcpProxy } from '../../harness/redis/proxy.ts';
import { RedisServer, type RedisServerOptions } from '../../harness/redis/server.ts';
import { waitUntil } from '../../harness/wait-until.ts';

export const GRACE_PERIOD_MS = 3000;

/** Polling options for `waitForWaiterCount` in topology tests, which run concurrently. */
export const SLOW_POLLING = { intervalMs: 10 };

/** For tests of neither `restartGrace` nor `timeout`: prevents false outages under CPU load. */
export const RELAXED_TIMEOUT_OPTIONS = { restartGrace: 0, timeout: '10s' } as const;

/** Log messages from every test in the file, because Nest has one logger per process. */
export const logs: string[] = [];
const recordLog = (message: unknown) => void logs.push(String(message));

export function getServerLogs({ port }: { port: number }): string[] {
  return logs.filter((line) => line.includes(`:${port} `));
}

/** The servers and apps of one test. Apps use the module's defaults unless overridden. */
export class TopologyFixture {
  readonly #disposables = new AsyncDisposableStack();

  async use<T extends AsyncDisposable>(pendingResource: Promise<T>): Promise<T> {
    return this.#disposables.use(await pendingResource);
  }

  startServer(options?: RedisServerOptions): Promise<RedisServer> {
    return this.use(RedisServer.start(options));
  }

  startProxy({ port }: { port: number }): Promise<TcpProxy> {
    return this.use(TcpProxy.start(port));
  }

  async startApp(options: RedisLockModuleOptions): Promise<LockService> {
    const imports = [RedisLockModule.forRoot({ shutdownTimeout: 0, ...options })];
    const module = await Test.createTestingModule({ imports })
      .setLogger({ log: recordLog, warn: recordLog, error: recordLog })
      .compile();
    this.#disposables.defer(() => module.close());
    return module.get(LockService);
  }

  /** Starts an app, and waits until it is connected and any grace period has elapsed. */
  async startReadyApp(options: RedisLockModuleOptions): Promise<LockService> {
    const locks = await this.startApp(options);
    await waitUntilReady(locks);
    return locks;
  }

  startAppPair(first: RedisLockModuleOptions, second = first): Promise<[LockService, LockService]> {
    return Promise.all([this.startReadyApp(first), this.startReadyApp(second)]);
  }

  /**
   * Starts a client that repeatedly tries to acquire `key` until it is stopped or the test ends.
   */
  startCompetingClient(locks: LockService, key: LockKey): CompetingClient {
    return this.#disposables.use(new CompetingClient(locks, key));
  }

  /** Expects `lease` to stay the only holder during the fault, and the next token to be greater. */
  async expectLeasePreserved(
    lease: Lease,
    other: LockService,
    injectFault: () => Promise<unknown>,
  ): Promise<void> {
    const competitor = this.startCompetingClient(other, lease.key);
    await injectFault();
    await competitor.waitForNextReply();
    await competitor.stop();

    expect(competitor.grantCount).toBe(0);
    await lease.extend();
    expect(await lease.release()).toBe(true);
    const next = await retryUntilResolved(() => other.acquire(lease.key, { wait: '10s' }));
    expect(next.fencingToken).toBeGreaterThan(lease.fencingToken);
    await next.release();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#disposables.disposeAsync();
  }
}

class CompetingClient {
  grantCount = 0;
  #lastAnsweredAttemptStartedAt = 0;
  #isStopped = false;
  readonly #loopPromise: Promise<void>;

  constructor(locks: LockService, key: LockKey) {
    this.#loopPromise = this.#runLoop(locks, key);
  }

  /**
   * Resolves once a later attempt is granted or refused, which means that the grace period is over.
   */
  async waitForNextReply(): Promise<void> {
    const now = performance.now();
    await waitUntil(() => this.#lastAnsweredAttemptStartedAt > now);
  }

  stop(): Promise<void> {
    this.#isStopped = true;
    return this.#loopPromise;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }

  async #runLoop(locks: LockService, key: LockKey): Promise<void> {
    while (!this.#isStopped) {
      const startedAt = performance.now();
      try {
        await using lease = await locks.tryAcquire(key);
        if (lease) this.grantCount++;
        this.#lastAnsweredAttemptStartedAt = startedAt;
      } catch (error) {
        if (!(error instanceof LockUnavailableError)) throw error;
      }
      await sleep(20);
    }
  }
}

/** Defines a test with dedicated servers. These tests are mostly idle, so they run concurrently. */
export function defineTopologyTest(
  name: string,
  test: (fixture: TopologyFixture) => Promise<void>,
): void {
  const runTest = async () => {
    await using fixture = new TopologyFixture();
    await test(fixture);
  };
  it.concurrent(name, runTest, 60_000);
}

/** Retries `call` until it resolves. */
export async function retryUntilResolved<T>(call: () => Promise<T>): Promise<T> {
  return (await waitUntil(async () => ({ result: await call() }))).result;
}

export function waitUntilReady(locks: LockService): Promise<void> {
  return retryUntilResolved(() => locks.ping());
}

export async function waitForUptime(server: RedisServer, seconds: number): Promise<void> {
  await waitUntil(async () => Number(await server.getInfoField('uptime_in_seconds')) >= seconds, {
    intervalMs: 100,
  });
}

/** Expects `call` to reject with `LockUnavailableError`, and returns the error. */
export async function expectUnavailableError(
  call: Promise<unknown>,
): Promise<LockUnavailableError> {
  const error = await call.catch((reason: unknown) => reason);
  expect(error).toBeInstanceOf(LockUnavailableError);
  return error as LockUnavailableError;
}

/** Expects app startup and the first acquisition to take less than the grace period. */
export async function expectNoGracePeriod(
  startApp: () => Promise<LockService>,
  key = 'job',
): Promise<void> {
  const startedAt = performance.now();
  await using lease = await (await startApp()).acquire(key);
  expect(lease.held).toBe(true);
  expect(performance.now() - startedAt).toBeLessThan(GRACE_PERIOD_MS);
}

/** The library reads only the options of a client, so this client never connects. */
export function createClusterClient(
  nodes: { host: string; port: number }[],
  options?: ClusterOptions,
) {
  return new Cluster(nodes, { ...options, lazyConnect: true });
}

export function createNatMap(proxies: TcpProxy[]) {
  return Object.fromEntries(
    proxies.map(({ host, port, target }) => [`${host}:${target}`, { host, port }]),
  );
}
