import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import { Cluster } from 'ioredis';
import type * as Library from '../../lib/index.ts';
import { RELEASED_BUILD_URL } from '../../harness/released-build.ts';
import type { Outcome } from '../history.ts';
import { type ObservedLease, createFixedLease, type LockAdapter } from './lock-adapter.ts';
import type { WorkerSettings } from './protocol.ts';
import type { Job } from './workload.ts';

class WorkerModule {}

/** Calls the library as an application does: through `LockService`, with default module options. */
export async function createLibraryAdapter({
  connection,
  implementation,
}: WorkerSettings): Promise<LockAdapter> {
  const entryPoint = implementation === 'released' ? RELEASED_BUILD_URL : '../../lib/index.ts';
  const { LockHeldError, LockLostError, LockService, LockUnavailableError, RedisLockModule } =
    (await import(entryPoint)) as typeof Library;
  const options =
    'cluster' in connection
      ? { redis: new Cluster(connection.cluster, { natMap: connection.natMap, lazyConnect: true }) }
      : connection;
  const lockModule = RedisLockModule.forRoot(
    implementation === 'no-grace' ? { ...options, restartGrace: 0 } : options,
  );
  const app = await NestFactory.createApplicationContext(
    { module: WorkerModule, imports: [lockModule] },
    { logger: ['warn', 'error'] },
  );
  const locks = app.get(LockService);
  return {
    async runJob(job, callback) {
      const signal =
        job.abortAfterMs === undefined ? undefined : AbortSignal.timeout(job.abortAfterMs);
      try {
        return await callLockService(locks, job, signal, callback);
      } catch (error) {
        if (signal?.aborted && error === signal.reason) return 'aborted';
        if (error instanceof LockHeldError) return 'held';
        if (error instanceof LockUnavailableError) return 'unavailable';
        if (error instanceof LockLostError) return 'lost';
        throw error;
      }
    },
    close: () => app.close(),
  };
}

async function callLockService(
  locks: Library.LockService,
  { method, keys, mode, permits, ttlMs, waitMs, nesting }: Job,
  signal: AbortSignal | undefined,
  callback: (lease: ObservedLease) => Promise<void>,
): Promise<Outcome> {
  const key = keys.length === 1 ? keys[0]! : keys;
  const options = { mode, permits, signal, ttl: `${ttlMs}ms`, wait: `${waitMs}ms` } as const;
  switch (method) {
    case 'withLock': {
      const reenter = () => locks.withLock(key, callback, { mode, permits, reentrant: true });
      await locks.withLock(key, nesting === 'reentrant' ? reenter : callback, options);
      return 'done';
    }
    case 'acquire': {
      const lease = await locks.acquire(key, options);
      await callback(lease);
      return (await lease.release()) ? 'done' : 'lost';
    }
    case 'getLock': {
      const [lock, lease] = [locks.getLock(keys[0]!), createFixedLease(ttlMs)];
      if (!(await lock.lock(ttlMs / 1000))) return 'held';
      await callback(lease);
      return (await lock.unlock()) ? 'done' : 'lost';
    }
  }
}
