import {
  ConfigurableModuleBuilder,
  type DynamicModule,
  Module,
  type NestModule,
} from '@nestjs/common';
import {
  APP_INTERCEPTOR,
  ApplicationConfig,
  DiscoveryModule,
  DiscoveryService,
} from '@nestjs/core';
import { validateOptionsType } from '../core/lock-options.ts';
import { Locker } from '../core/locker.ts';
import { createStore } from '../stores/create-store.ts';
import { EarlyShutdownModule } from './early-shutdown.module.ts';
import { bindInnermostInterceptors } from './integrations/interceptor-binding.ts';
import { installIntegrations } from './integrations/optional-packages.ts';
import { LockLifecycleService } from './lock-lifecycle.service.ts';
import { LockService } from './lock.service.ts';
import { logger } from './logger.ts';
import {
  validateAsyncOptions,
  parseBooleanOption,
  ModuleSettings,
  REDIS_LOCK_OPTIONS,
  type RedisLockModuleAsyncOptions,
  type RedisLockModuleOptions,
  type RedisLockOptions,
  type RedisLockModuleExtras,
} from './module-options.ts';
import { DistributedLockInterceptor } from './transport/distributed-lock.interceptor.ts';

function createGlobalInterceptor(discovery: DiscoveryService): DistributedLockInterceptor {
  bindInnermostInterceptors(discovery);
  return new DistributedLockInterceptor();
}

const { ConfigurableModuleClass } = new ConfigurableModuleBuilder<RedisLockOptions>({
  optionsInjectionToken: REDIS_LOCK_OPTIONS,
})
  .setClassMethodName('forRoot')
  .setExtras<RedisLockModuleExtras>(
    { isGlobal: true, globalInterceptor: true },
    (module, extras) => ({
      ...module,
      global: parseBooleanOption(extras, 'isGlobal'),
      providers: (module.providers ?? []).concat(
        parseBooleanOption(extras, 'globalInterceptor')
          ? {
              provide: APP_INTERCEPTOR,
              inject: [DiscoveryService],
              useFactory: createGlobalInterceptor,
            }
          : [],
      ),
    }),
  )
  .build();

/** Provides `LockService`, and enables `@DistributedLock` and `@OnLeadership`. */
@Module({
  imports: [DiscoveryModule, EarlyShutdownModule],
  providers: [
    {
      provide: ModuleSettings,
      inject: [REDIS_LOCK_OPTIONS],
      useFactory: (options: RedisLockOptions) => new ModuleSettings(options),
    },
    {
      provide: Locker,
      inject: [ModuleSettings, DiscoveryService],
      useFactory: async (
        { storeOptions, ttlMs, onHeld }: ModuleSettings,
        discovery: DiscoveryService,
      ) => {
        const locker = new Locker(createStore(storeOptions, logger), {
          ttlMs,
          logger,
          defaultOnHeld: onHeld,
        });
        await installIntegrations(discovery, locker);
        return locker;
      },
    },
    LockService,
    LockLifecycleService,
  ],
  exports: [LockService, Locker],
})
export class RedisLockModule extends ConfigurableModuleClass implements NestModule {
  constructor(
    private readonly config: ApplicationConfig,
    private readonly discovery: DiscoveryService,
  ) {
    super();
  }

  /** Configures the module. By default, locks are stored in Redis at localhost:6379. */
  static override forRoot(options: RedisLockModuleOptions = {}): DynamicModule {
    validateOptionsType(options);
    return super.forRoot(options);
  }

  /** Configures the module with options from other providers, such as `ConfigService`. */
  static override forRootAsync(options: RedisLockModuleAsyncOptions): DynamicModule {
    validateAsyncOptions(options);
    return super.forRootAsync(options);
  }

  /** Called by Nest, after `app.useGlobalInterceptors()` and before it builds the routes. */
  configure(): void {
    // An interceptor bound after `DistributedLockInterceptor` could map a skipped call's null
    // first.
    const interceptors = this.config.getGlobalInterceptors();
    const lockInterceptor = interceptors.findLast(
      (interceptor) => interceptor instanceof DistributedLockInterceptor,
    );
    if (lockInterceptor && lockInterceptor !== interceptors.at(-1))
      this.config.addGlobalInterceptor(lockInterceptor);
    // Nest runs request-scoped global interceptors inside all other global interceptors.
    if (lockInterceptor && this.config.getGlobalRequestInterceptors().length > 0)
      bindInnermostInterceptors(this.discovery, true);
  }
}
