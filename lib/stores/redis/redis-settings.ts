import type { FailureLog } from '../../common/failure-log.ts';
import type { LockLogger } from '../../common/logger.ts';

/** The module's options for Redis, after validation. */
export interface RedisSettings {
  readonly keyPrefix: string;
  readonly timeoutMs: number;
  readonly graceMs: number;
  /** Undefined stands for 1 where there are replicas, and 0 elsewhere. */
  readonly replicaAcks: number | undefined;
  readonly logger: LockLogger;
  readonly failureLog: FailureLog;
}

/** A sixth of the restart grace, which leaves the rest to detect a restart and reconnect. */
export function getHeartbeatIntervalMs({ graceMs }: RedisSettings): number {
  return Math.max(50, Math.min(500, graceMs / 6 || Infinity));
}

/** How long a socket may go unanswered: short enough to retry within `timeout` and the restart grace. */
export function getSocketTimeoutMs({ timeoutMs, graceMs }: RedisSettings): number {
  return Math.max(300, Math.min(timeoutMs / 2, graceMs / 3 || Infinity));
}
