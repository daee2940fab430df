import { type LockOptions, Mutex, RedlockMutex, Semaphore } from 'redis-semaphore';
import { createClients } from './clients.ts';
import {
  createAdapterFromAcquire,
  POLL_INTERVAL_MS,
  type CreateAdapter,
  TTL_MS,
} from './lock-adapter.ts';

export const createAdapter: CreateAdapter = async (target, { isPipelined }) => {
  const clients = createClients(target, isPipelined);
  return createAdapterFromAcquire(({ ttlMs = TTL_MS, shouldWait, permits }) => {
    const options: LockOptions = {
      lockTimeout: ttlMs,
      // Disables renewal, which saves one timer per lock.
      refreshInterval: 0,
      acquireTimeout: Infinity,
      acquireAttemptsLimit: shouldWait ? Infinity : 1,
      // redis-semaphore sleeps for retryInterval even after its last attempt.
      retryInterval: shouldWait ? POLL_INTERVAL_MS : 0,
    };
    const createLock = (key: string) => {
      if (permits) return new Semaphore(clients[0], key, permits, options);
      if (clients.length > 1) return new RedlockMutex(clients, key, options);
      return new Mutex(clients[0], key, options);
    };
    return async (key) => {
      const lock = createLock(key as string);
      return (await lock.tryAcquire()) ? lock : null;
    };
  });
};
