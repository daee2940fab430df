import { AsyncResource } from 'node:async_hooks';
import {
  type CallHandler,
  type ExecutionContext,
  Injectable,
  type NestInterceptor,
} from '@nestjs/common';
import { Observable, type Observer } from 'rxjs';
import {
  LockError,
  LockHeldError,
  LockUnavailableError,
  StoreClosedError,
} from '../../common/errors.ts';
import { RabbitMqDelivery } from './rabbitmq-delivery.ts';
import { RequestContext, requestContextStorage } from './request-context.ts';
import { canReportFailure, logUnlessHeld, toTransportError } from './transport-errors.ts';

/**
 * Maps lock errors to the transport's error format: held (HTTP 409), unavailable (503) or lost
 * (500). It acquires no lock, so binding it twice is harmless. `@DistributedLock` and
 * `RedisLockModule` both bind it automatically.
 */
@Injectable()
export class DistributedLockInterceptor implements NestInterceptor {
  /** Called by Nest. */
  intercept(context: ExecutionContext, next: CallHandler<unknown>): Observable<unknown> {
    if (!canReportFailure(context)) return next.handle();
    // A single observer instead of map and catchError: each operator adds overhead to every route.
    return new Observable((subscriber) => {
      const request = new RequestContext(context.getHandler(), context);
      const delivery =
        context.getType() === 'rpc' ? RabbitMqDelivery.intercept(context, request) : undefined;
      // Equivalent to `requestContextStorage.run`, which would copy the context again on exit.
      return new AsyncResource('LockRequest').runInAsyncScope(() => {
        requestContextStorage.enterWith(request);
        return next.handle().subscribe(new LockErrorObserver(request, delivery, subscriber));
      });
    });
  }
}

/**
 * Forwards a handler's notifications to `downstream`, converting lock errors and skipped calls to
 * transport errors. It also acknowledges or rejects the RabbitMQ delivery, if there is one.
 */
class LockErrorObserver implements Observer<unknown> {
  private hasEmitted = false;
  private hasFailed = false;

  constructor(
    private readonly request: RequestContext,
    private readonly delivery: RabbitMqDelivery | undefined,
    private readonly downstream: Observer<unknown>,
  ) {}

  next(result: unknown): void {
    if (this.hasFailed) return;
    const skipError = this.request.findSkipError(result);
    if (skipError) return this.error(skipError);
    this.hasEmitted = true;
    this.delivery?.sendDeferredAck();
    this.downstream.next(result);
  }

  error(error: unknown): void {
    if (this.hasFailed) return;
    if (!(error instanceof LockError) && !this.delivery?.hasDeferredAck)
      return this.downstream.error(error);
    this.hasFailed = true;
    this.reportFailure(error).then(
      () => this.downstream.complete(),
      (reason: unknown) => this.downstream.error(reason),
    );
  }

  complete(): void {
    if (this.hasFailed) return;
    const skipError = this.hasEmitted ? undefined : this.request.findSkipError(undefined);
    if (skipError) return this.error(skipError);
    this.delivery?.sendDeferredAck();
    this.downstream.complete();
  }

  /** Rejects with the error for the client, unless the message will be redelivered. */
  private async reportFailure(error: unknown): Promise<void> {
    const { delivery, request } = this;
    const isRejected =
      delivery && (delivery.hasDeferredAck || isRetriable(error)) && (await delivery.reject());
    if (!(error instanceof LockError)) throw error;
    if (isRejected && !delivery.isReplyExpected) return logUnlessHeld(error);
    throw await toTransportError(request.executionContext!, error);
  }
}

/** Whether the locked method did not run, and a retry could succeed. */
function isRetriable(error: unknown): boolean {
  if (error instanceof LockUnavailableError) return !(error.cause instanceof StoreClosedError);
  return error instanceof LockHeldError;
}
