import { AsyncLocalStorage } from 'node:async_hooks';
import { isObservable } from 'rxjs';
import { LockScope } from '../../core/lock-scope.ts';
import { type AnyMethod, isThenable, wrapMethodOnce } from '../method-wrapping.ts';

const stacksByPrototype = new WeakMap<object, Map<string | symbol, DecoratorStack>>();

/**
 * The `@DistributedLock` decorators of one method. If another decorator wraps one of them, such as
 * `@Transactional`, the whole method runs in a scope that retains their locks until it has settled.
 */
export class DecoratorStack {
  /** The wrapper created by the outermost `@DistributedLock`. */
  outermostLockWrapper: AnyMethod | undefined;
  private hasWrapperAboveLock = false;
  private scopeStorage: AsyncLocalStorage<LockScope> | undefined;

  static getOrCreate(prototype: object, name: string | symbol): DecoratorStack {
    const stacks = stacksByPrototype.getOrInsertComputed(prototype, () => new Map());
    return stacks.getOrInsertComputed(name, () => new DecoratorStack());
  }

  /**
   * Finalizes the methods of `target` and its prototypes. A decorator cannot detect decorators
   * applied after it, so this runs when Nest creates an instance, before Nest captures any handler.
   */
  static finalizeMethods(target: object): void {
    for (let prototype = target; prototype; prototype = Object.getPrototypeOf(prototype)) {
      for (const [name, stack] of stacksByPrototype.get(prototype) ?? [])
        stack.finalize(prototype, name);
      stacksByPrototype.delete(prototype);
    }
  }

  get currentScope(): LockScope | undefined {
    return this.scopeStorage?.getStore();
  }

  /** Registers the `wrapper` of one `@DistributedLock`. Decorators apply from the innermost out. */
  addLock(wrapper: AnyMethod, wrappedMethod: AnyMethod): void {
    if (this.outermostLockWrapper && this.outermostLockWrapper !== wrappedMethod)
      this.hasWrapperAboveLock = true;
    this.outermostLockWrapper = wrapper;
  }

  /** Wraps the method in a scope, unless its locks are its outermost decorators. */
  finalize(prototype: object, name: string | symbol): void {
    if (!this.hasWrapperAboveLock && Reflect.get(prototype, name) === this.outermostLockWrapper)
      return;
    const storage = (this.scopeStorage = new AsyncLocalStorage<LockScope>());
    wrapMethodOnce(
      prototype,
      name,
      (method) =>
        function (this: object, ...args: unknown[]): unknown {
          const scope = new LockScope();
          let result: unknown;
          try {
            result = storage.run(scope, () => method.apply(this, args));
          } finally {
            // An Observable holds its lock while it is subscribed, and must stay an Observable.
            if (isObservable(result) || !isThenable(result)) void scope.close();
          }
          return scope.isOpen ? scope.run(() => result) : result;
        },
    );
  }
}
