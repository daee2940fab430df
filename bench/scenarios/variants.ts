import type { AdapterConfiguration } from '../adapters/lock-adapter.ts';
import type { Variant } from '../harness/benchmark.ts';

type StaticVariant = Variant<never>;

function createPipeliningVariants(
  label: string,
  library: AdapterConfiguration['library'],
): [plain: StaticVariant, pipelined: StaticVariant] {
  return [
    { label, library },
    { label: `${label}, pipelined`, library, isPipelined: true },
  ];
}

export const REDIS_SEMAPHORE = createPipeliningVariants('redis-semaphore', 'redis-semaphore');
export const VERROU = createPipeliningVariants('@verrou/core', 'verrou');
export const SESAMECARE = createPipeliningVariants('@sesamecare-oss/redlock', 'sesamecare');
export const REDLOCKS = [
  ...SESAMECARE,
  ...createPipeliningVariants('redlock-universal', 'redlock-universal'),
];
export const PEERS = [...REDIS_SEMAPHORE, ...VERROU, ...REDLOCKS];
export const MURLOCK: StaticVariant = { label: 'murlock', library: 'murlock' };

export const SET_NX: StaticVariant = { label: 'SET NX', library: 'set-nx' };
export const PIPELINED_SET_NX: StaticVariant = { ...SET_NX, isPipelined: true };

export const WITH_LOCK: StaticVariant = {
  label: 'withLock',
  library: 'nestjs-redis-lock',
  api: 'withLock',
};
export const ACQUIRE: StaticVariant = {
  label: 'acquire',
  library: 'nestjs-redis-lock',
  api: 'acquire',
};
export const GET_LOCK: StaticVariant = {
  label: 'getLock',
  library: 'nestjs-redis-lock',
  api: 'getLock',
};
export const DECORATOR: StaticVariant = {
  label: '@DistributedLock',
  library: 'nestjs-redis-lock',
  api: 'decorator',
};
