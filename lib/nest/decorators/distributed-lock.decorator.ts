import { inspect, types } from 'node:util';
import { UseInterceptors } from '@nestjs/common';
import { Observable } from 'rxjs';
import type { LockKey } from '../../common/errors.ts';
import { parseKeys } from '../../core/lock-key.ts';
import {
  validateOptionNames,
  LOCK_OPTION_NAMES,
  type LockOptions,
  parseLockOptions,
} from '../../core/lock-options.ts';
import { type AnyMethod, copyMethodMetadata } from '../method-wrapping.ts';
import { DistributedLockInterceptor } from '../transport/distributed-lock.interceptor.ts';
import { bufferGrpcStream } from '../transport/grpc-stream.ts';
import { DecoratorStack } from './decorator-stack.ts';
import { LockedMethod, type MethodLockSettings } from './locked-method.ts';
import { injectLocker } from './locker-injection.ts';
import { lockPromiseOrObservable, lockObservable, lockPromise } from './return-type-adapters.ts';

/** Options of `@DistributedLock`. `This` and `Args` are those of the decorated method. */
export interface DistributedLockOptions<
  This = unknown,
  Args extends unknown[] = Parameters<AnyMethod>,
> extends LockOptions {
  /** A key, a list of keys, or a function of the method's arguments (after pipes). */
  key: LockKey | ((this: This, ...args: Args) => LockKey);
  /**
   * The behaviour when another owner holds the lock. `'skip'` logs a warning and resolves to null.
   * `'throw'` rejects with `LockHeldError`. A function supplies the result. Default: the module's
   * `onHeld`.
   */
  onHeld?: 'skip' | 'throw' | ((this: This, ...args: Args) => unknown);
}

/** Rejects a synchronous method. The compiler prints the string literal as the error message. */
type MustBeAsync<Method extends AnyMethod> =
  unknown extends ReturnType<Method>
    ? unknown
    : ReturnType<Method> extends PromiseLike<unknown> | Observable<unknown>
      ? unknown
      : 'A locked method returns a Promise or an Observable. Make this method async.';

/**
 * The compiler infers `This` and `Method` from the decorated method. The wider member of each union
 * makes this assignable to `MethodDecorator`, which `applyDecorators` requires.
 */
type LockDecorator<This, Method extends AnyMethod> = (
  prototype: This | object,
  name: string | symbol,
  descriptor: (TypedPropertyDescriptor<Method> | PropertyDescriptor) & MustBeAsync<Method>,
) => void;

const OPTION_NAMES: ReadonlySet<string> = new Set(['key', 'onHeld', ...LOCK_OPTION_NAMES]);

/**
 * Runs the method under a lock that every instance of the app shares. The lock is acquired after
 * guards and pipes, renewed while the method runs, and released when its promise settles or its
 * Observable terminates. If the lock is held, the call is skipped: see `onHeld` and `wait`.
 */
export function DistributedLock<This, Method extends AnyMethod = AnyMethod>(
  options: NoInfer<DistributedLockOptions<This, Parameters<Method>>>,
): LockDecorator<This, Method>;
export function DistributedLock(
  options: DistributedLockOptions,
): (prototype: object, name: string | symbol, descriptor: PropertyDescriptor) => void {
  const methodLock = parseMethodLockOptions(options);

  return (prototype, name, descriptor) => {
    injectLocker('@DistributedLock', prototype, descriptor?.value);
    const method: AnyMethod = descriptor.value;
    const returnTypeAdapter = selectReturnTypeAdapter(
      method,
      Reflect.getMetadata('design:returntype', prototype, name),
    );
    const stack = DecoratorStack.getOrCreate(prototype, name);
    let lockedMethod: LockedMethod | undefined;

    function wrapper(this: object, ...rawArgs: unknown[]): unknown {
      lockedMethod ??= new LockedMethod(
        prototype,
        name,
        methodLock,
        stack.outermostLockWrapper === wrapper,
      );
      const args = lockedMethod.isGrpcHandler ? rawArgs.map(bufferGrpcStream) : rawArgs;
      return returnTypeAdapter(lockedMethod.bind(this, args, stack.currentScope), () =>
        method.apply(this, args),
      );
    }
    stack.addLock(wrapper, method);
    descriptor.value = copyMethodMetadata(wrapper, method);
    UseInterceptors(DistributedLockInterceptor)(prototype, name, descriptor);
  };
}

function parseMethodLockOptions(options: DistributedLockOptions): MethodLockSettings {
  if (typeof options !== 'object' || options === null) {
    throw new TypeError(`options: ${inspect(options)} is not an object. Write { key: 'report' }.`);
  }
  validateOptionNames(options, OPTION_NAMES);
  const { key, onHeld, ...lockOptions } = options;
  if (typeof key !== 'function') parseKeys(key);
  if (
    onHeld !== undefined &&
    onHeld !== 'skip' &&
    onHeld !== 'throw' &&
    typeof onHeld !== 'function'
  ) {
    throw new TypeError(
      `onHeld: ${inspect(onHeld)} is not a valid value. Expected 'skip', 'throw' or a function.`,
    );
  }
  const settings = parseLockOptions(lockOptions);
  return { key, onHeld, settings, hasExplicitHoldAtLeast: options.holdAtLeast !== undefined };
}

function selectReturnTypeAdapter(
  method: AnyMethod,
  returnType: unknown,
): typeof lockPromiseOrObservable {
  if (returnType === Promise || types.isAsyncFunction(method)) return lockPromise;
  return returnType === Observable ? lockObservable : lockPromiseOrObservable;
}
