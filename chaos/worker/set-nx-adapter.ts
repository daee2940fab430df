import { randomUUID } from 'node:crypto';
import { Redis, type RedisOptions } from 'ioredis';
import { createFixedLease, type LockAdapter } from './lock-adapter.ts';

const RELEASE_SCRIPT = `if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end`;

/** A SET NX lock, correct while Redis retains its data: one key, one attempt, a fixed lease. */
export function createSetNxAdapter(options: Pick<RedisOptions, 'host' | 'port'>): LockAdapter {
  const redis = new Redis({ ...options, commandTimeout: 2000, socketTimeout: 2000 });
  redis.on('error', () => {});
  return {
    async runJob({ keys, ttlMs }, callback) {
      const [key, value, lease] = [keys[0]!, randomUUID(), createFixedLease(ttlMs)];
      try {
        if (!(await redis.set(key, value, 'PX', ttlMs, 'NX'))) return 'held';
        await callback(lease);
        await redis.eval(RELEASE_SCRIPT, 1, key, value);
        return lease.held ? 'done' : 'lost';
      } catch {
        return 'unavailable';
      }
    },
    close: async () => redis.disconnect(),
  };
}
