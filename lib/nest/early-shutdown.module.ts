import { Module, type OnApplicationShutdown, type OnModuleDestroy } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { LockLifecycleService } from './lock-lifecycle.service.ts';

/**
 * Waits for locked calls to finish before other modules close their connections. Nest orders
 * shutdown hooks by each module's distance from the root, with global modules last, so this
 * separate module sets its `distance` to the minimum.
 */
@Module({})
export class EarlyShutdownModule implements OnModuleDestroy, OnApplicationShutdown {
  constructor(private readonly modules: ModulesContainer) {
    for (const module of modules.values()) {
      if (module.metatype === EarlyShutdownModule) module.distance = -1;
    }
  }

  async onModuleDestroy(): Promise<void> {
    await Promise.all(this.lifecycleServices.map((service) => service.waitForRunningCallbacks()));
  }

  async onApplicationShutdown(): Promise<void> {
    await Promise.all(this.lifecycleServices.map((service) => service.waitForAllLocks()));
  }

  /** Looked up, because injection would couple this module's order to that of `RedisLockModule`. */
  private get lifecycleServices(): LockLifecycleService[] {
    return [...this.modules.values()].flatMap(
      (module) =>
        (module.providers.get(LockLifecycleService)?.instance as
          LockLifecycleService | undefined) ?? [],
    );
  }
}
