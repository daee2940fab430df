import {
  Injectable,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
  type OnModuleInit,
} from '@nestjs/common';
import { DiscoveryService } from '@nestjs/core';
import { LeaderElection } from '../core/leader-election.ts';
import { Locker } from '../core/locker.ts';
import { getInjectedLocker } from './decorators/locker-injection.ts';
import { getLeaderMethods } from './decorators/on-leadership.decorator.ts';
import { wrapJobsAndResolvers } from './integrations/job-and-resolver-wrappers.ts';
import { unregisterTransactionHosts } from './integrations/transaction-host.ts';
import { ModuleSettings } from './module-options.ts';

/** The maximum delay of `onModuleDestroy`, since a callback may run until that hook stops it. */
const MAX_CALLBACK_WAIT_MS = 5000;

/**
 * Connects a `Locker` to the app's lifecycle hooks: starts leader elections at bootstrap, and at
 * shutdown drains leases and closes the locker, all within `shutdownTimeout`.
 */
@Injectable()
export class LockLifecycleService
  implements OnModuleInit, OnApplicationBootstrap, OnApplicationShutdown
{
  private elections: LeaderElection[] = [];
  private remainingShutdownMs: number;

  constructor(
    private readonly locker: Locker,
    private readonly discovery: DiscoveryService,
    settings: ModuleSettings,
  ) {
    this.remainingShutdownMs = settings.shutdownTimeoutMs;
  }

  onModuleInit(): void {
    wrapJobsAndResolvers(this.discovery);
  }

  onApplicationBootstrap(): void {
    this.elections = [...this.findLeaderProviders()].flatMap((instance) =>
      [...getLeaderMethods(instance)].map(
        ([name, { key, settings }]) =>
          new LeaderElection(this.locker, key, settings, (lease) =>
            Reflect.get(instance, name).call(instance, lease),
          ),
      ),
    );
    for (const election of this.elections) election.start();
  }

  /**
   * Runs before any module's `onModuleDestroy`: stops elections, cancels unbounded waits, and waits
   * for running callbacks.
   */
  async waitForRunningCallbacks(): Promise<void> {
    const { locker } = this;
    await this.runWithinShutdownTimeout((timeoutMs) => {
      const stopPromises = this.elections.map((election) => election.stop(timeoutMs));
      locker.cancelUnboundedWaits();
      const callbackTimeoutMs = Math.min(Math.floor(timeoutMs / 2), MAX_CALLBACK_WAIT_MS);
      return Promise.all([
        ...stopPromises,
        locker.waitForLeases(timeoutMs, ({ request }) => request.settings.schedule !== undefined),
        locker.waitForLeases(
          callbackTimeoutMs,
          ({ request, isIndefinite }) =>
            request.form !== 'handle' && !request.settings.schedule && !isIndefinite,
        ),
      ]);
    });
  }

  /** Runs before any module's `onApplicationShutdown`. Until then, requests still acquire locks. */
  waitForAllLocks(): Promise<void> {
    return this.runWithinShutdownTimeout((timeoutMs) => this.locker.drainLeases(timeoutMs));
  }

  /** One of the last hooks to run, because the hooks of other modules may acquire locks. */
  async onApplicationShutdown(): Promise<void> {
    await this.locker.close(this.remainingShutdownMs);
    unregisterTransactionHosts(this.locker);
  }

  private async runWithinShutdownTimeout(
    wait: (timeoutMs: number) => Promise<unknown>,
  ): Promise<void> {
    const startedAt = performance.now();
    await wait(this.remainingShutdownMs);
    const elapsedMs = Math.floor(performance.now() - startedAt);
    this.remainingShutdownMs = Math.max(0, this.remainingShutdownMs - elapsedMs);
  }

  /** Returns a set, because one instance may be provided under several tokens. */
  private findLeaderProviders(): Set<object> {
    const providers = new Set<object>();
    for (const wrapper of [...this.discovery.getProviders(), ...this.discovery.getControllers()]) {
      const instance: unknown = wrapper.instance;
      if (typeof instance !== 'object' || !instance || getLeaderMethods(instance).size === 0)
        continue;
      if (wrapper.isTransient || !wrapper.isDependencyTreeStatic()) {
        throw new TypeError(
          `@OnLeadership requires a singleton instance of ${instance.constructor.name}. Use the default scope for it and all of its dependencies.`,
        );
      }
      // An app may import this module twice, for two servers. Each handles the providers of its
      // locker.
      if ((getInjectedLocker(instance) ?? this.locker) === this.locker) providers.add(instance);
    }
    return providers;
  }
}
