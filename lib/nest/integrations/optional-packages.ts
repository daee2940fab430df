import type { DiscoveryService } from '@nestjs/core';
import type { Locker } from '../../core/locker.ts';
import { trackTicksOfAddedJobs } from '../decorators/cron-ticks.ts';
import { wrapMethodOnce } from '../method-wrapping.ts';
import { trackDeliveries } from '../transport/rabbitmq-delivery.ts';
import { wrapJobsAndResolvers } from './job-and-resolver-wrappers.ts';
import { listMethods } from './method-discovery.ts';
import { registerTransactionHost } from './transaction-host.ts';

// Nest's optional packages are recognized by class names and metadata, so that none is imported.
// This runs while Nest creates providers, which is before any package captures a handler.

/** Integrates `locker` with transactions, cron jobs, job queues, field resolvers and RabbitMQ. */
export async function installIntegrations(
  discovery: DiscoveryService,
  locker: Locker,
): Promise<void> {
  for (const provider of discovery.getProviders()) {
    const { name, prototype } = provider.metatype ?? {};
    if (name === 'TransactionHost' && prototype?.withTransaction) {
      registerTransactionHost(locker, provider, prototype);
    } else if (name === 'SchedulerRegistry' && prototype?.addCronJob) {
      wrapMethodOnce(prototype, 'addCronJob', trackTicksOfAddedJobs);
    }
  }

  wrapJobsAndResolvers(discovery);
  if (
    listMethods(discovery).some(({ handler }) =>
      Reflect.hasMetadata('microservices:pattern', handler),
    )
  ) {
    const { ServerRMQ } = await import('@nestjs/microservices');
    wrapMethodOnce(ServerRMQ.prototype, 'handleMessage', trackDeliveries);
  }
}
