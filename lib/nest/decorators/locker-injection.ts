import { Inject } from '@nestjs/common';
import { Locker } from '../../core/locker.ts';
import { DecoratorStack } from './decorator-stack.ts';

// Nest prints this description when it cannot resolve the property, so it states the fix.
const LOCKER_PROPERTY = Symbol('lock decorators need RedisLockModule.forRoot() in the imports');

/** Makes Nest inject the app's `Locker` into each instance of a decorated class. */
export function injectLocker(decoratorName: string, prototype: object, method: unknown): void {
  if (typeof prototype === 'function' || typeof method !== 'function') {
    throw new TypeError(
      `${decoratorName} must be applied to an instance method of a provider or controller.`,
    );
  }
  Inject(Locker)(prototype, LOCKER_PROPERTY);
  Object.defineProperty(prototype, LOCKER_PROPERTY, { set: setLocker, configurable: true });
}

function setLocker(this: object, value: Locker): void {
  DecoratorStack.finalizeMethods(this);
  Object.defineProperty(this, LOCKER_PROPERTY, { value, writable: true, enumerable: true });
}

/** Undefined if Nest did not create `instance`. */
export function getInjectedLocker(instance: object | undefined): Locker | undefined {
  return (instance as { [LOCKER_PROPERTY]?: Locker } | undefined)?.[LOCKER_PROPERTY];
}
