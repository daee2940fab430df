import type { DiscoveryService } from '@nestjs/core';
import { LockError, type LockHeldError } from '../../common/errors.ts';
import { isActiveJob, delayJob } from '../decorators/bullmq-job.ts';
import { DecoratorStack } from '../decorators/decorator-stack.ts';
import {
  type AnyMethod,
  isThenable,
  type WrapperFactory,
  wrapMethodOnce,
} from '../method-wrapping.ts';
import { RequestContext, requestContextStorage } from '../transport/request-context.ts';
import { toGraphqlError } from '../transport/transport-errors.ts';
import { type DiscoveredMethod, hasAnyMetadata, listMethods } from './method-discovery.ts';

// The equivalent of DistributedLockInterceptor for handlers on which Nest runs no interceptor.

const FIELD_RESOLVER_METADATA = ['graphql:resolve_property', 'graphql:resolve_reference'];

type DoneCallback = (error?: unknown, result?: unknown) => void;

/**
 * Wraps every queue processor and field resolver. Idempotent: call it again once the instances
 * exist, to cover factory providers.
 */
export function wrapJobsAndResolvers(discovery: DiscoveryService): void {
  for (const method of listMethods(discovery)) {
    const createWrapper = selectHandlerWrapper(method);
    if (!createWrapper) continue;
    // Finalized first, so that the wrapper also observes a lease loss detected at a deferred
    // release.
    DecoratorStack.finalizeMethods(method.prototype);
    wrapMethodOnce(method.prototype, method.name, createWrapper);
  }
}

function selectHandlerWrapper({
  prototype,
  name,
  handler,
}: DiscoveredMethod): WrapperFactory | undefined {
  if (
    name === 'process' &&
    Reflect.hasMetadata('bullmq:processor_metadata', prototype.constructor)
  ) {
    return wrapBullMqProcessor;
  }
  if (Reflect.hasMetadata('bull:module_queue_process', handler)) return wrapBullProcessor;
  return hasAnyMetadata(handler, FIELD_RESOLVER_METADATA) ? wrapFieldResolver : undefined;
}

/**
 * Runs `invokeHandler` in `request`, and calls `onSkip` if its promise would report a skipped call
 * as a success.
 */
function callHandler(
  request: RequestContext,
  invokeHandler: () => unknown,
  onSkip: (error: LockHeldError) => unknown,
  onError: (error: unknown) => unknown = throwError,
): unknown {
  const result = requestContextStorage.run(request, invokeHandler);
  if (!isThenable(result)) return result;
  return result.then((value) => {
    const skipError = request.findSkipError(value);
    return skipError ? onSkip(skipError) : value;
  }, onError);
}

function throwError(error: unknown): never {
  throw error;
}

function throwGraphqlError(error: unknown): never {
  throw error instanceof LockError ? toGraphqlError(error) : error;
}

/** Wraps `process` of a BullMQ processor. A job with a skipped call is delayed and retried. */
const wrapBullMqProcessor: WrapperFactory = (method) =>
  function wrapper(this: object, ...args: unknown[]): unknown {
    const [job] = args;
    if (!isActiveJob(job)) return method.apply(this, args);
    return callHandler(
      new RequestContext(wrapper),
      () => method.apply(this, args),
      () => delayJob(job),
    );
  };

/**
 * Wraps a `@Process` method of Bull, which cannot delay an active job. A skip fails the attempt.
 */
const wrapBullProcessor: WrapperFactory = (method: AnyMethod) =>
  function wrapper(
    this: object,
    ...args: [job?: { moveToCompleted?: unknown }, done?: DoneCallback]
  ): unknown {
    const [job, done] = args;
    // Application code may call the method directly, with arguments that are not a job.
    if (!job?.moveToCompleted) return method.apply(this, args);
    const request = new RequestContext(wrapper);
    if (!done) return callHandler(request, () => method.call(this, job), throwError);
    const doneWithSkipCheck: DoneCallback = (error, result) =>
      done(error ?? request.findSkipError(result), result);
    return callHandler(request, () => method.call(this, job, doneWithSkipCheck), done, done);
  };

/** Wraps a GraphQL field resolver, whose error message would otherwise expose the key. */
const wrapFieldResolver: WrapperFactory = (method) =>
  function wrapper(this: object, ...args: unknown[]): unknown {
    return callHandler(
      new RequestContext(wrapper),
      () => method.apply(this, args),
      throwGraphqlError,
      throwGraphqlError,
    );
  };
