import { setTimeout as sleep } from 'node:timers/promises';
import type { RedisServer } from './server.ts';

/** Writes 4 MB of cache entries per second, and reads each `readCount` times. */
export async function runCacheTraffic({ client }: RedisServer, durationMs: number, readCount = 0) {
  const value = 'x'.repeat(4000);
  const endsAt = performance.now() + durationMs;
  while (performance.now() < endsAt) {
    const pipeline = client.pipeline();
    for (let i = 0; i < 50; i++) {
      const key = `cache:${crypto.randomUUID()}`;
      pipeline.set(key, value, 'EX', 3600);
      if (readCount > 0) pipeline.touch(...Array.from({ length: readCount }, () => key));
    }
    await Promise.all([pipeline.exec(), sleep(50)]);
  }
}
