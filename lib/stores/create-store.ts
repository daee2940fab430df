import { inspect } from 'node:util';
import { type Duration, parseDuration } from '../common/duration.ts';
import { FailureLog } from '../common/failure-log.ts';
import type { LockStore } from '../common/lock-store.ts';
import type { LockLogger } from '../common/logger.ts';
import { createStoreId } from '../common/owner-value.ts';
import { createDuplicateServerError, QuorumStore } from './quorum/quorum-store.ts';
import type { RedisSettings } from './redis/redis-settings.ts';
import { RedisStore } from './redis/redis-store.ts';
import {
  formatTargetAddress,
  parseRedisTarget,
  type RedisTarget,
} from './redis/topology/redis-target.ts';

export type { RedisTarget };

/** Selects the lock store. Set at most one of `redis`, `quorum` and `store`. */
export interface StoreOptions {
  /** A server, a Sentinel group or a Cluster. Default: localhost:6379. */
  redis?: RedisTarget;
  /** Three or more independent servers, of which a majority must grant a lock (Redlock). */
  quorum?: readonly RedisTarget[];
  /** A `MemoryLockStore`, for tests and local runs. */
  store?: LockStore;
  /** The prefix of every key and channel. An ioredis client's `keyPrefix` precedes it. Default: none. */
  keyPrefix?: string;
  /** How long a call waits for an unresponsive Redis before it rejects with `LockUnavailableError`. Default: `'2s'`. */
  timeout?: Duration;
  /**
   * How long acquisitions are delayed after Redis restarts or fails over, while live holders
   * restore their locks. Set the same value on every instance. `0` disables it. Default: `'3s'`.
   */
  restartGrace?: Duration;
  /** How many replicas must acknowledge a grant. Default: 1 if there are replicas. */
  replicaAcks?: number | string;
}

/** Validates the options, and starts connecting in the background. */
export function createStore(options: StoreOptions, logger: LockLogger): LockStore {
  const settings = parseSettings(options, logger);
  const storeOptionNames = (['redis', 'quorum', 'store'] as const).filter(
    (name) => options[name] !== undefined,
  );
  if (storeOptionNames.length > 1)
    throw new TypeError(
      `${storeOptionNames.join(' and ')}: these options are mutually exclusive. Set only one of redis, quorum and store.`,
    );

  const { redis = {}, quorum, store } = options;
  if (quorum !== undefined) return createQuorum(quorum, settings);
  if (store === undefined)
    return new RedisStore(createStoreId(), parseRedisTarget('redis', redis), settings);
  if (typeof store?.createClaim === 'function') return store;
  throw new TypeError('store: this is not a lock store. Write new MemoryLockStore().');
}

function createQuorum(targets: readonly RedisTarget[], settings: RedisSettings): LockStore {
  if (!Array.isArray(targets) || targets.length < 3) {
    throw new TypeError(
      'quorum: write a list of three or more servers. For one server, use redis.',
    );
  }
  const parsedTargets = targets.map((target: RedisTarget, index) =>
    parseRedisTarget(`quorum[${index}]`, target),
  );
  const addresses = parsedTargets.map(formatTargetAddress);
  for (const [index, address] of addresses.entries()) {
    if (addresses.indexOf(address) !== index)
      throw createDuplicateServerError(addresses.indexOf(address), index);
  }
  const id = createStoreId();
  return new QuorumStore(
    id,
    parsedTargets.map((target) => new RedisStore(id, target, settings)),
    settings.failureLog,
  );
}

function parseSettings(options: StoreOptions, logger: LockLogger): RedisSettings {
  const { keyPrefix = '', timeout = '2s', restartGrace = '3s', replicaAcks } = options;
  if (typeof keyPrefix !== 'string' || !keyPrefix.isWellFormed()) {
    throw new TypeError(
      `keyPrefix: ${inspect(keyPrefix)} is not a prefix. Write a string, like 'locks:'.`,
    );
  }
  const timeoutMs = parseDuration('timeout', timeout);
  if (timeoutMs === 0 || timeoutMs === Infinity) {
    throw new RangeError(
      `timeout: ${inspect(timeout)} must be finite and greater than 0. Write a duration like '2s'.`,
    );
  }
  const graceMs = parseDuration('restartGrace', restartGrace);
  if (graceMs === Infinity)
    throw new RangeError(
      "restartGrace: Infinity would never grant a lock. Write a duration like '3s'.",
    );
  if (replicaAcks !== undefined && !/^\d+$/.test(String(replicaAcks).trim())) {
    throw new RangeError(
      `replicaAcks: ${inspect(replicaAcks)} is not a count. Write a whole number, 0 or more.`,
    );
  }
  return {
    keyPrefix,
    timeoutMs,
    graceMs,
    replicaAcks: replicaAcks === undefined ? undefined : Number(replicaAcks),
    logger,
    failureLog: new FailureLog(logger),
  };
}
