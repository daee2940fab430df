import { setTimeout as sleep } from 'node:timers/promises';
import type { ExecutionContext } from '@nestjs/common';
import { getErrorMessage } from '../../common/errors.ts';
import { logger } from '../logger.ts';
import type { WrapperFactory } from '../method-wrapping.ts';
import type { RequestContext } from './request-context.ts';
import { getRetryDelayMs } from './retry-delay.ts';

// Structural types for amqplib and @nestjs/microservices, which are optional dependencies.
interface Message {
  properties: { replyTo?: string };
}
interface Channel {
  nack(message: Message, allUpTo: boolean, requeue: boolean): void;
}
interface RmqContext {
  getMessage?(): Message;
  getChannelRef(): Channel;
}
interface RmqServer {
  noAck: boolean;
  handleMessage(message: Message, channel: Channel): Promise<void>;
}

const SETTLING_METHODS: ReadonlySet<string | symbol> = new Set(['ack', 'nack', 'reject']);
const deliveriesByMessage = new WeakMap<Message, RabbitMqDelivery>();

/**
 * Wraps `ServerRMQ.handleMessage`. Only the server exposes `noAck`, and a `nack` is a fatal channel
 * error if `noAck` is set.
 */
export const trackDeliveries: WrapperFactory = (handleMessage) =>
  function (this: RmqServer, message: Message | null, channel: Channel): unknown {
    if (message) deliveriesByMessage.set(message, new RabbitMqDelivery(this, message, channel));
    return handleMessage.call(this, message, channel);
  };

/**
 * Controls the acknowledgement of one RabbitMQ message, so that a message whose locked method did
 * not run is rejected or redelivered instead of acknowledged.
 */
export class RabbitMqDelivery {
  private isSettled = false;
  /**
   * An `ack` issued after a skip, deferred until the handler's result shows whether it was
   * intended.
   */
  private deferredAck: (() => void) | undefined;

  constructor(
    private readonly server: RmqServer,
    private readonly message: Message,
    private readonly channel: Channel,
  ) {}

  /** Returns the delivery of `context`, if any, and proxies its handler's acknowledgements. */
  static intercept(
    context: ExecutionContext,
    request: RequestContext,
  ): RabbitMqDelivery | undefined {
    const rpcContext = context.switchToRpc().getContext<RmqContext | undefined>();
    const delivery = rpcContext?.getMessage && deliveriesByMessage.get(rpcContext.getMessage());
    if (!delivery) return undefined;
    const channel = delivery.createChannelProxy(request);
    rpcContext.getChannelRef = () => channel;
    return delivery;
  }

  get isReplyExpected(): boolean {
    return this.message.properties.replyTo !== undefined;
  }

  get hasDeferredAck(): boolean {
    return this.deferredAck !== undefined;
  }

  sendDeferredAck(): void {
    this.deferredAck?.();
    this.deferredAck = undefined;
  }

  /**
   * Rejects a message whose locked method did not run. A request is not requeued, because its
   * sender receives the error. An event is redelivered after a delay. Resolves to false if the
   * handler has already settled the message.
   */
  async reject(): Promise<boolean> {
    if (this.isSettled) return false;
    const { server, message, channel, isReplyExpected } = this;
    this.isSettled = true;
    this.deferredAck = undefined;
    if (!isReplyExpected) await sleep(getRetryDelayMs());
    try {
      if (!server.noAck) channel.nack(message, false, !isReplyExpected);
      // With noAck the broker has already deleted the message, so it is redelivered in process.
      else if (!isReplyExpected) server.handleMessage(message, channel).catch(logRejectFailure);
    } catch (error) {
      logRejectFailure(error);
    }
    return true;
  }

  /** Returns the channel for a handler, which defers `ack` after a skipped call in `request`. */
  createChannelProxy(request: RequestContext): Channel {
    return new Proxy(this.channel, {
      get: (channel, name) => {
        const value: unknown = Reflect.get(channel, name);
        if (typeof value !== 'function') return value;
        return (...args: unknown[]) => {
          if (!SETTLING_METHODS.has(name) || args[0] !== this.message)
            return value.apply(channel, args);
          const settle = (): void => {
            if (!this.isSettled) value.apply(channel, args);
            this.isSettled = true;
          };
          if (name === 'ack' && request.lastConflict) this.deferredAck = settle;
          else settle();
        };
      },
    });
  }
}

function logRejectFailure(error: unknown): void {
  logger.error(
    `A RabbitMQ message whose lock was not acquired could not be requeued: ${getErrorMessage(error)}`,
  );
}
