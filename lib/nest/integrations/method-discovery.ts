import { type DiscoveryService, MetadataScanner } from '@nestjs/core';

/** A method of a provider or controller. */
export interface DiscoveredMethod {
  readonly prototype: object;
  readonly name: string;
  readonly handler: object;
}

/** Returns the methods of all of the app's providers and controllers. */
export function listMethods(discovery: DiscoveryService): DiscoveredMethod[] {
  const scanner = new MetadataScanner();
  return [...discovery.getProviders(), ...discovery.getControllers()].flatMap(
    ({ metatype, inject, instance }) => {
      // The metatype of a factory provider is its factory.
      const prototype: object | undefined =
        inject || !metatype ? instance && Object.getPrototypeOf(instance) : metatype.prototype;
      if (!prototype) return [];
      return scanner
        .getAllMethodNames(prototype)
        .map((name) => ({ prototype, name, handler: Reflect.get(prototype, name) }));
    },
  );
}

export function hasAnyMetadata(handler: object, metadataKeys: readonly string[]): boolean {
  return metadataKeys.some((key) => Reflect.hasMetadata(key, handler));
}
