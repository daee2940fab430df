import { AsyncLocalStorage } from 'node:async_hooks';
import type { ExecutionContext } from '@nestjs/common';
import { LockHeldError } from '../../common/errors.ts';
import type { LockConflict } from '../../core/lock-request.ts';

/**
 * The state of one request, message or job. Locked methods record a skipped call here, and the
 * interceptor or handler wrapper reads it to report the skip as a failure.
 */
export class RequestContext {
  /** The conflict of the last call that was skipped and resolved to null. */
  lastConflict: LockConflict | undefined;

  constructor(
    /** The method that Nest called. */
    readonly handler: object,
    /** Undefined if Nest runs no interceptor for the handler, as for a queue job. */
    readonly executionContext?: ExecutionContext,
  ) {}

  /** Returns an error if the handler's `result` would report a skipped call as a success. */
  findSkipError(result: unknown): LockHeldError | undefined {
    const { lastConflict } = this;
    if (!lastConflict || (result !== null && result !== undefined)) return undefined;
    return new LockHeldError(lastConflict.key, lastConflict.retryAfterMs);
  }
}

export const requestContextStorage: AsyncLocalStorage<RequestContext> = new AsyncLocalStorage();
