import type { DiscoveryService } from '@nestjs/core';
import { DistributedLockInterceptor } from '../transport/distributed-lock.interceptor.ts';
import { hasAnyMetadata, listMethods } from './method-discovery.ts';

const INTERCEPTORS_METADATA = '__interceptors__';
const MESSAGE_HANDLER_METADATA = ['microservices:pattern', 'websockets:message_mapping'];
const REQUEST_HANDLER_METADATA = ['path', 'graphql:resolver_type'];

/**
 * Binds `DistributedLockInterceptor` as the innermost interceptor of each handler for which the
 * global binding is insufficient: another interceptor could map a skipped call's null first, and
 * hybrid apps do not inherit global interceptors.
 */
export function bindInnermostInterceptors(
  discovery: DiscoveryService,
  hasRequestScopedGlobalInterceptor = false,
): void {
  for (const { prototype, handler } of listMethods(discovery)) {
    const interceptors: unknown[] = Reflect.getMetadata(INTERCEPTORS_METADATA, handler) ?? [];
    const innermost = interceptors.at(-1);
    if (innermost === DistributedLockInterceptor || innermost instanceof DistributedLockInterceptor)
      continue;
    const hasOtherInterceptors =
      hasRequestScopedGlobalInterceptor ||
      interceptors.length > 0 ||
      Reflect.hasMetadata(INTERCEPTORS_METADATA, prototype.constructor);
    if (
      hasAnyMetadata(handler, MESSAGE_HANDLER_METADATA) ||
      (hasOtherInterceptors && hasAnyMetadata(handler, REQUEST_HANDLER_METADATA))
    ) {
      Reflect.defineMetadata(
        INTERCEPTORS_METADATA,
        [...interceptors, new DistributedLockInterceptor()],
        handler,
      );
    }
  }
}
