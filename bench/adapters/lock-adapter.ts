export type Key = string | string[];
export type CriticalSection = () => unknown;

/** The Redis servers that an adapter connects to. */
export interface RedisTarget {
  kind: 'single' | 'cluster' | 'quorum';
  urls: [string, ...string[]];
}

/** A library in one configuration. */
export interface AdapterConfiguration {
  library:
    | 'nestjs-redis-lock'
    | 'redis-semaphore'
    | 'verrou'
    | 'sesamecare'
    | 'redlock-universal'
    | 'murlock'
    | 'set-nx'
    | 'no-lock';
  api?: 'withLock' | 'acquire' | 'getLock' | 'decorator' | 'empty-interceptor';
  isPipelined?: boolean;
}

/** The lock to acquire. `ttlMs` defaults to `TTL_MS`; other fields use library defaults. */
export interface LockSpec {
  ttlMs?: number;
  shouldWait?: boolean;
  permits?: number;
  mode?: 'read';
}

export interface LockHandle {
  release(): Promise<unknown>;
}

/** Resolves to null if the key is held. */
export type TryAcquire = (key: Key) => Promise<LockHandle | null>;

/** Runs `criticalSection` under the lock. Rejects if the lock was not acquired. */
export type RunWithLock = (key: Key, criticalSection: CriticalSection) => Promise<unknown>;

export interface LockAdapter {
  createRunner(spec: LockSpec): RunWithLock;
  createAcquirer?(spec: LockSpec): TryAcquire;
  /** Serves `/locked/:id` and `/plain/:id` over HTTP. Resolves with the port. */
  listen?(): Promise<number>;
}

export type CreateAdapter = (
  target: RedisTarget,
  configuration: AdapterConfiguration,
) => Promise<LockAdapter>;

export const TTL_MS = 30_000;
/** The retry interval of a peer library that waits for a lock. */
export const POLL_INTERVAL_MS = 10;

export function createAdapterFromAcquire(
  createAcquirer: (spec: LockSpec) => TryAcquire,
): LockAdapter {
  return {
    createAcquirer,
    createRunner(spec) {
      const tryAcquire = createAcquirer(spec);
      return async (key, criticalSection) => {
        const handle = await tryAcquire(key);
        if (!handle) throw new Error(`Failed to acquire "${String(key)}": the lock is held`);
        try {
          await criticalSection();
        } finally {
          await handle.release();
        }
      };
    },
  };
}
