// Classifies a handler by the metadata that Nest's optional packages define on it.

/**
 * The metadata keys of `@OnEvent`, Bull and BullMQ listeners, `@Cron`, `@Interval`, `@Timeout`,
 * `@MessagePattern`, `@EventPattern` and `@SubscribeMessage`.
 */
const EVENT_DRIVEN_METADATA_KEYS = [
  'EVENT_LISTENER_METADATA',
  'bullmq:worker_events_metadata',
  'bull:module_on_queue_event',
  'SCHEDULER_TYPE',
  'microservices:pattern',
  'websockets:message_mapping',
];
/** `Transport.GRPC` of `@nestjs/microservices`. */
const GRPC_TRANSPORT = 4;

/** Whether an event, a message or a timer calls `handler`. No lock holder awaits such a call. */
export function isEventDrivenHandler(handler: object): boolean {
  return EVENT_DRIVEN_METADATA_KEYS.some((name) => Reflect.hasMetadata(name, handler));
}

export function isScheduledHandler(handler: object): boolean {
  return Reflect.hasMetadata('SCHEDULER_TYPE', handler);
}

export function isCronHandler(handler: object): boolean {
  return Reflect.hasMetadata('SCHEDULE_CRON_OPTIONS', handler);
}

export function isGrpcHandler(handler: object): boolean {
  return Reflect.getMetadata('microservices:transport', handler) === GRPC_TRANSPORT;
}

export function isSseHandler(handler: object): boolean {
  return Reflect.hasMetadata('__sse__', handler);
}

/** `@EventsHandler` of `@nestjs/cqrs` defines its metadata on the class. */
export function isCqrsEventHandler(prototype: object, name: string | symbol): boolean {
  return name === 'handle' && Reflect.hasMetadata('__eventsHandler__', prototype.constructor);
}
