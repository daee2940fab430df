import {
  IoredisAdapter,
  LeanSimpleLock,
  LockAcquisitionError,
  LockManager,
  RedLock,
} from 'redlock-universal';
import { createClients } from './clients.ts';
import {
  createAdapterFromAcquire,
  POLL_INTERVAL_MS,
  type CreateAdapter,
  TTL_MS,
} from './lock-adapter.ts';

export const createAdapter: CreateAdapter = async (target, { isPipelined }) => {
  const adapters = createClients(target, isPipelined).map((client) => new IoredisAdapter(client));
  const adapter = adapters[0]!;
  const manager = new LockManager({ nodes: adapters });
  return createAdapterFromAcquire(({ ttlMs: ttl = TTL_MS, shouldWait }) => {
    const retryAttempts = shouldWait ? Number.MAX_SAFE_INTEGER : 0;
    const retryDelay = POLL_INTERVAL_MS;
    return async (key) => {
      try {
        if (Array.isArray(key)) {
          const handles = await manager.acquireBatch(key, { ttl, retryAttempts, retryDelay });
          return { release: () => manager.releaseBatch(handles) };
        }
        const lock =
          adapters.length > 1
            ? new RedLock({ adapters, key, ttl, retryAttempts, retryDelay })
            : new LeanSimpleLock({ adapter, key, ttl, retryAttempts, retryDelay });
        const handle = await lock.acquire();
        return { release: () => lock.release(handle) };
      } catch (error) {
        if (error instanceof LockAcquisitionError) return null;
        throw error;
      }
    };
  });
};
