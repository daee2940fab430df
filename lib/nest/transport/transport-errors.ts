import { setTimeout as sleep } from 'node:timers/promises';
import {
  ConflictException,
  type ExecutionContext,
  InternalServerErrorException,
  IntrinsicException,
  ServiceUnavailableException,
} from '@nestjs/common';
import {
  type LockError,
  LockHeldError,
  LockLostError,
  LockUnavailableError,
} from '../../common/errors.ts';
import { logger } from '../logger.ts';
import { isGrpcHandler, isSseHandler } from './handler-metadata.ts';
import { getRawResponse } from './http-response.ts';
import { getRetryDelayMs } from './retry-delay.ts';

/** The error data sent to a client. It replaces `LockError.message`, which would expose the key. */
interface ErrorPayload {
  code: keyof typeof HTTP_EXCEPTIONS;
  message: string;
  retryAfterMs?: number;
}

const HTTP_EXCEPTIONS = {
  LOCK_HELD: ConflictException,
  LOCK_UNAVAILABLE: ServiceUnavailableException,
  LOCK_LOST: InternalServerErrorException,
};

/** `ABORTED`, `UNAVAILABLE` and `INTERNAL`. */
const GRPC_STATUS_CODES = { LOCK_HELD: 10, LOCK_UNAVAILABLE: 14, LOCK_LOST: 13 };

/** `PatternHandler.EVENT` of `@nestjs/microservices`. */
const EVENT_PATTERN = 2;

/** False for an event that no broker redelivers, and for an unsupported transport. */
export function canReportFailure(context: ExecutionContext): boolean {
  const type = context.getType<string>();
  if (type !== 'rpc') return type === 'http' || type === 'graphql' || type === 'ws';
  return (
    !isEventHandler(context) || hasRpcMethod(context, 'getChannelRef') || isKafkaEvent(context)
  );
}

function isEventHandler(context: ExecutionContext): boolean {
  return Reflect.getMetadata('microservices:handler_type', context.getHandler()) === EVENT_PATTERN;
}

function isKafkaEvent(context: ExecutionContext): boolean {
  return isEventHandler(context) && hasRpcMethod(context, 'getPartition');
}

/** Each transport has a context class, and only those of RabbitMQ and Kafka have these methods. */
function hasRpcMethod(context: ExecutionContext, name: 'getChannelRef' | 'getPartition'): boolean {
  return (
    typeof context.switchToRpc().getContext<Record<string, unknown> | undefined>()?.[name] ===
    'function'
  );
}

/** Converts `cause` to the error that the transport's exception filter sends to the client. */
export async function toTransportError(
  context: ExecutionContext,
  cause: LockError,
): Promise<Error> {
  const type = context.getType<string>();
  if (type === 'graphql') return toGraphqlError(cause);
  const payload = createErrorPayload(cause);
  // Invalid usage is a bug in the app, which Nest logs and reports as an internal error.
  if (!payload) return cause;
  logUnlessHeld(cause);

  // Each package is imported only for a request on its transport, so it is installed.
  switch (type) {
    case 'rpc':
      return Object.assign(await toRpcException(context, payload), { cause });
    case 'ws': {
      const { WsException } = await import('@nestjs/websockets');
      const pattern = context.switchToWs().getPattern();
      return Object.assign(new WsException({ status: 'error', ...payload, cause: { pattern } }), {
        cause,
      });
    }
    default: {
      const response = getRawResponse(context);
      // Nest sends the headers of an SSE stream from a timer. Waiting for that timer makes the
      // response independent of Redis latency.
      if (isSseHandler(context.getHandler())) await sleep(1);
      if (payload.retryAfterMs !== undefined && !response.headersSent) {
        response.setHeader('Retry-After', Math.max(1, Math.ceil(payload.retryAfterMs / 1000)));
      }
      const exception = new HTTP_EXCEPTIONS[payload.code](payload.message);
      return Object.assign(exception, { cause });
    }
  }
}

export function toGraphqlError(cause: LockError): Error {
  logUnlessHeld(cause);
  const { message, ...extensions } = createErrorPayload(cause) ?? {
    message: 'Internal server error',
  };
  // graphql-js copies `extensions` from any error into the response.
  return Object.assign(new IntrinsicException(message, { cause }), { extensions });
}

async function toRpcException(context: ExecutionContext, payload: ErrorPayload): Promise<Error> {
  const { KafkaRetriableException, RpcException } = await import('@nestjs/microservices');
  if (isGrpcHandler(context.getHandler())) {
    return new RpcException({ code: GRPC_STATUS_CODES[payload.code], message: payload.message });
  }
  if (!isKafkaEvent(context)) return new RpcException({ status: 'error', ...payload });
  // The offset stays uncommitted, and the consumer fetches it again as soon as this is thrown.
  await sleep(getRetryDelayMs());
  return new KafkaRetriableException(payload.message);
}

/** Nest does not log transport errors, and the payload omits the cause, so it is logged here. */
export function logUnlessHeld(error: LockError): void {
  if (!(error instanceof LockHeldError)) logger.error(error.message);
}

function createErrorPayload(error: LockError): ErrorPayload | undefined {
  if (error instanceof LockHeldError) {
    const { retryAfterMs } = error;
    return { code: 'LOCK_HELD', message: 'The resource is busy. Try again later.', retryAfterMs };
  }
  if (error instanceof LockUnavailableError) {
    return {
      code: 'LOCK_UNAVAILABLE',
      message: 'The resource cannot be locked now. Try again later.',
    };
  }
  if (error instanceof LockLostError) {
    return {
      code: 'LOCK_LOST',
      message: 'The lock was lost. The operation may have taken effect.',
    };
  }
  return undefined;
}
