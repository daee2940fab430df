import { ExecutionError, Redlock } from '@sesamecare-oss/redlock';
import { createClients } from './clients.ts';
import {
  createAdapterFromAcquire,
  POLL_INTERVAL_MS,
  type CreateAdapter,
  TTL_MS,
} from './lock-adapter.ts';

export const createAdapter: CreateAdapter = async (target, { isPipelined }) => {
  const clients = createClients(target, isPipelined);
  return createAdapterFromAcquire(({ ttlMs = TTL_MS, shouldWait }) => {
    const settings = {
      retryCount: shouldWait ? -1 : 0,
      retryDelay: POLL_INTERVAL_MS,
      retryJitter: 0,
    };
    const redlock = new Redlock(clients, settings);
    return async (key) => {
      try {
        return await redlock.acquire(Array.isArray(key) ? key : [key], ttlMs);
      } catch (error) {
        if (error instanceof ExecutionError) return null;
        throw error;
      }
    };
  });
};
