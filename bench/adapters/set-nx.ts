import { createClients } from './clients.ts';
import { createAdapterFromAcquire, type CreateAdapter, TTL_MS } from './lock-adapter.ts';

const DELETE_IF_OWNER = `
if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end
return 0`;

/** The minimal lock, used as the baseline. It does not support waiting. */
export const createAdapter: CreateAdapter = async (target, { isPipelined }) => {
  const [redis] = createClients(target, isPipelined);
  const sha = (await redis.script('LOAD', DELETE_IF_OWNER)) as string;
  let acquireCount = 0;
  return createAdapterFromAcquire(({ ttlMs = TTL_MS }) => async (key) => {
    const value = `${process.pid}:${acquireCount++}`;
    if (!(await redis.set(key as string, value, 'PX', ttlMs, 'NX'))) return null;
    return { release: () => redis.evalsha(sha, 1, key as string, value) };
  });
};
