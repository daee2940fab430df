import { setImmediate } from 'node:timers';
import {
  isObservable,
  materialize,
  dematerialize,
  Observable,
  type ObservableNotification,
  Subject,
} from 'rxjs';

/**
 * If `argument` is the request stream of a `@GrpcStreamMethod`, returns an Observable that buffers
 * its messages until it is subscribed. Nest replays them as soon as the decorated method returns,
 * which for a locked method is before its body runs.
 */
export function bufferGrpcStream(argument: unknown): unknown {
  if (!isObservable(argument) || !('drainBuffer' in argument)) return argument;
  const notifications = new Subject<ObservableNotification<unknown>>();
  let buffer: ObservableNotification<unknown>[] | undefined = [];
  argument.pipe(materialize()).subscribe((notification) => {
    if (buffer) buffer.push(notification);
    else notifications.next(notification);
  });
  (argument.drainBuffer as () => void)();

  const replayBuffer = (): void => {
    const pending = buffer ?? [];
    buffer = undefined;
    for (const notification of pending) notifications.next(notification);
  };
  return new Observable((subscriber) => {
    // Deferred, as in Nest: the handler may subscribe first, and then return its reply stream.
    setImmediate(replayBuffer);
    return notifications.pipe(dematerialize()).subscribe(subscriber);
  });
}
