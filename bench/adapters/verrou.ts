import { LockFactory } from '@verrou/core';
import { RedisStore } from '@verrou/core/drivers/redis';
import { createClients } from './clients.ts';
import {
  createAdapterFromAcquire,
  POLL_INTERVAL_MS,
  type CreateAdapter,
  TTL_MS,
} from './lock-adapter.ts';

export const createAdapter: CreateAdapter = async (target, { isPipelined }) => {
  const [connection] = createClients(target, isPipelined);
  const factory = new LockFactory(new RedisStore({ connection }), {
    retry: { delay: POLL_INTERVAL_MS },
  });
  return createAdapterFromAcquire(({ ttlMs = TTL_MS, shouldWait }) => async (key) => {
    const lock = factory.createLock(key as string, ttlMs);
    return (await (shouldWait ? lock.acquire() : lock.acquireImmediately())) ? lock : null;
  });
};
