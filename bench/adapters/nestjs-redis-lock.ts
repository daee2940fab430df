import { NestFactory } from '@nestjs/core';
import { DistributedLock, type LockOptions, LockService, RedisLockModule } from 'nestjs-redis-lock';
import { createClients } from './clients.ts';
import {
  type LockAdapter,
  createAdapterFromAcquire,
  type LockSpec,
  type CreateAdapter,
  type RedisTarget,
} from './lock-adapter.ts';
import { createNestAdapter } from './nest-app.ts';

export interface LockServiceAdapter extends LockAdapter {
  locks: LockService;
}

export const createAdapter: CreateAdapter = async (target, { api }) => {
  const module = RedisLockModule.forRoot(getRedisOptions(target));
  if (api === 'decorator') {
    const lock = DistributedLock({ key: (key: string) => key, onHeld: 'throw' });
    return createNestAdapter({ imports: [module] }, [lock as MethodDecorator]);
  }
  const app = await NestFactory.createApplicationContext(module, { logger: ['warn', 'error'] });
  const locks = app.get(LockService);
  const adapter: LockServiceAdapter = { locks, ...createServiceAdapter(locks, api) };
  return adapter;
};

function getRedisOptions(target: RedisTarget) {
  if (target.kind === 'quorum') return { quorum: target.urls };
  // The client is typed by the ioredis in bench/, but loaded from the library's ioredis.
  return {
    redis: target.kind === 'cluster' ? (createClients(target)[0] as never) : target.urls[0],
  };
}

function createServiceAdapter(locks: LockService, api = 'withLock'): LockAdapter {
  if (api === 'getLock') {
    return {
      createRunner(spec) {
        const options = toLockOptions(spec) ?? 30;
        return async (key, criticalSection) => {
          const lock = locks.getLock(key);
          if (!(await lock.lock(options))) {
            throw new Error(`Failed to acquire "${String(key)}": the lock is held`);
          }
          try {
            await criticalSection();
          } finally {
            await lock.unlock();
          }
        };
      },
    };
  }
  const manualAdapter = createAdapterFromAcquire((spec) => {
    const options = toLockOptions(spec);
    return (key) => locks.acquire(key, options);
  });
  return {
    createAcquirer(spec) {
      const options = toLockOptions(spec);
      return (key) => locks.tryAcquire(key, options);
    },
    createRunner(spec) {
      if (api === 'acquire') return manualAdapter.createRunner(spec);
      const options = toLockOptions(spec);
      return (key, criticalSection) => locks.withLock(key, criticalSection, options);
    },
  };
}

function toLockOptions({ ttlMs, shouldWait, ...lockType }: LockSpec): LockOptions | undefined {
  const options: LockOptions = lockType;
  if (ttlMs) options.ttl = `${ttlMs}ms`;
  if (shouldWait) options.wait = '1m';
  return Object.keys(options).length > 0 ? options : undefined;
}
