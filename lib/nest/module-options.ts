import { inspect } from 'node:util';
import type { ConfigurableModuleAsyncOptions } from '@nestjs/common';
import { type Duration, parseDuration, parseTtl } from '../common/duration.ts';
import { validateOptionNames } from '../core/lock-options.ts';
import type { StoreOptions } from '../stores/create-store.ts';

/** The lock store and the lock defaults. An option that is `undefined` takes its default. */
export interface RedisLockOptions extends StoreOptions {
  /** The default lease TTL: how long a crashed holder blocks other callers. Default: `'30s'`. */
  ttl?: Duration;
  /** How long `app.close()` waits for the app's locks to be released. Default: `'10s'`. */
  shutdownTimeout?: Duration;
  /** The default `onHeld` of decorators, except on scheduled methods. Default: `'skip'`. */
  onHeld?: 'skip' | 'throw';
}

/** Options that shape the module definition. Nest needs them before any factory runs. */
export interface RedisLockModuleExtras {
  /** Whether every module can use locks without importing this one. Default: true. */
  isGlobal?: boolean | 'true' | 'false';
  /** Whether `DistributedLockInterceptor` covers undecorated handlers too. Default: true. */
  globalInterceptor?: boolean | 'true' | 'false';
}

/** Options of `forRoot`. */
export interface RedisLockModuleOptions extends RedisLockOptions, RedisLockModuleExtras {}

/** Options of `forRootAsync`. A `useClass` or `useExisting` provider has a `create()` method. */
export interface RedisLockModuleAsyncOptions
  extends ConfigurableModuleAsyncOptions<RedisLockOptions, 'create'>, RedisLockModuleExtras {}

/** The injection token of the options. Override it to run a whole app on a `MemoryLockStore`. */
export const REDIS_LOCK_OPTIONS = 'REDIS_LOCK_OPTIONS';

const EXTRA_OPTION_NAMES: readonly (keyof RedisLockModuleExtras)[] = [
  'isGlobal',
  'globalInterceptor',
];
const OPTION_NAMES: ReadonlySet<string> = new Set<keyof RedisLockModuleOptions>([
  'redis',
  'quorum',
  'store',
  'keyPrefix',
  'ttl',
  'timeout',
  'restartGrace',
  'replicaAcks',
  'shutdownTimeout',
  'onHeld',
  ...EXTRA_OPTION_NAMES,
]);
const ASYNC_OPTION_NAMES: ReadonlySet<string> = new Set<keyof RedisLockModuleAsyncOptions>([
  'imports',
  'inject',
  'useFactory',
  'useClass',
  'useExisting',
  'provideInjectionTokensFrom',
  ...EXTRA_OPTION_NAMES,
]);

/** The validated module options, with defaults applied. The store validates `storeOptions`. */
export class ModuleSettings {
  readonly ttlMs: number;
  readonly shutdownTimeoutMs: number;
  readonly onHeld: 'skip' | 'throw';
  readonly storeOptions: StoreOptions;

  constructor(options: RedisLockOptions) {
    validateOptionNames(options, OPTION_NAMES);
    const extraName = EXTRA_OPTION_NAMES.find((name) => name in options);
    if (extraName) {
      throw new TypeError(
        `${extraName}: Nest needs this before the factory runs. Write it in forRootAsync({ ${extraName}, ... }).`,
      );
    }
    const { ttl = '30s', shutdownTimeout = '10s', onHeld = 'skip', ...storeOptions } = options;
    if (onHeld !== 'skip' && onHeld !== 'throw') {
      throw new TypeError(
        `onHeld: ${inspect(onHeld)} is not a valid value. Expected 'skip' or 'throw'.`,
      );
    }
    this.onHeld = onHeld;
    this.ttlMs = parseTtl('ttl', ttl);
    this.shutdownTimeoutMs = parseDuration('shutdownTimeout', shutdownTimeout);
    this.storeOptions = storeOptions;
  }
}

export function validateAsyncOptions(options: RedisLockModuleAsyncOptions): void {
  validateOptionNames(options, ASYNC_OPTION_NAMES);
  if (!(options.useFactory ?? options.useClass ?? options.useExisting)) {
    throw new TypeError(
      'forRootAsync: the options provider is missing. Set useFactory, useClass or useExisting.',
    );
  }
}

/** Parses a boolean option that defaults to true, and may be an environment variable's string. */
export function parseBooleanOption(
  extras: RedisLockModuleExtras,
  name: keyof RedisLockModuleExtras,
): boolean {
  const value = extras[name] ?? true;
  if (value === true || value === 'true') return true;
  if (value === false || value === 'false') return false;
  throw new TypeError(`${name}: ${inspect(value)} is not a boolean. Write true or false.`);
}
