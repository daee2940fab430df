export type { Duration } from './common/duration.ts';
export {
  LockError,
  LockHeldError,
  type LockKey,
  LockLostError,
  LockUnavailableError,
} from './common/errors.ts';
export type { LockEvent } from './core/lock-events.ts';
export { Lease } from './core/lease.ts';
export { Lock } from './core/lock.ts';
export type { LockOptions } from './core/lock-options.ts';
export type { LockHolder, LockInfo, LockMode, LockStore } from './common/lock-store.ts';
export {
  DistributedLock,
  type DistributedLockOptions,
} from './nest/decorators/distributed-lock.decorator.ts';
export { DistributedLockInterceptor } from './nest/transport/distributed-lock.interceptor.ts';
export { LockService } from './nest/lock.service.ts';
export {
  REDIS_LOCK_OPTIONS,
  type RedisLockModuleAsyncOptions,
  type RedisLockModuleOptions,
  type RedisLockOptions,
} from './nest/module-options.ts';
export {
  OnLeadership,
  type OnLeadershipOptions,
} from './nest/decorators/on-leadership.decorator.ts';
export { RedisLockModule } from './nest/redis-lock.module.ts';
export type { RedisTarget } from './stores/create-store.ts';
export { MemoryLockStore } from './stores/memory-store.ts';
