import type { ServerResponse } from 'node:http';
import { type ExecutionContext, HttpException } from '@nestjs/common';

/** Returns Node's `ServerResponse`, which Express extends and Fastify wraps. */
export function getRawResponse(context: ExecutionContext): ServerResponse {
  const response = context.switchToHttp().getResponse<ServerResponse & { raw?: ServerResponse }>();
  return response.raw ?? response;
}

/**
 * Returns a signal that aborts if the HTTP client disconnects before the response ends, or
 * undefined on other transports.
 */
export function createDisconnectSignal(context: ExecutionContext): AbortSignal | undefined {
  if (context.getType() !== 'http') return undefined;
  const response = getRawResponse(context);
  const controller = new AbortController();
  const onClose = (): void => {
    // An HttpException, so that Nest logs no error. 499 is nginx's status for this.
    if (!response.writableEnded) controller.abort(new HttpException('Client Closed Request', 499));
  };
  if (response.destroyed) onClose();
  else response.once('close', onClose);
  return controller.signal;
}
