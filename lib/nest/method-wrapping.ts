// oxlint-disable-next-line typescript/no-explicit-any -- unknown[] would match no typed method
export type AnyMethod = (...args: any[]) => unknown;

/** Returns the wrapper that replaces `method`. */
export type WrapperFactory = (method: AnyMethod) => AnyMethod;

/** Nest stores route, guard and schedule metadata on the function, so `wrapper` needs a copy. */
export function copyMethodMetadata(wrapper: AnyMethod, method: AnyMethod): AnyMethod {
  for (const key of Reflect.getOwnMetadataKeys(method)) {
    Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, method), wrapper);
  }
  return Object.defineProperties(Object.assign(wrapper, method), {
    name: { value: method.name },
    length: { value: method.length },
  });
}

/** Wraps a method of `prototype`, once per `createWrapper`: several apps may share the class. */
export function wrapMethodOnce(
  prototype: object,
  name: string | symbol,
  createWrapper: WrapperFactory,
): void {
  if (Reflect.hasOwnMetadata(createWrapper, prototype, name)) return;
  Reflect.defineMetadata(createWrapper, true, prototype, name);
  const method: AnyMethod = Reflect.get(prototype, name);
  const value = copyMethodMetadata(createWrapper(method), method);
  Object.defineProperty(prototype, name, { value, writable: true, configurable: true });
}

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as Partial<PromiseLike<unknown>> | null | undefined)?.then === 'function';
}
