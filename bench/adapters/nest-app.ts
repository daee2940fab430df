import type { AddressInfo } from 'node:net';
import { Controller, Get, Module, type ModuleMetadata, Param } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { HOST } from '../../harness/redis/port.ts';
import type { LockAdapter, CriticalSection } from './lock-adapter.ts';

/**
 * Creates an Express app whose methods `lockDecorators` lock on their first argument. Decorators
 * are applied as function calls, because Node runs this file without a compiler.
 */
export async function createNestAdapter(
  metadata: ModuleMetadata,
  lockDecorators: MethodDecorator[],
): Promise<LockAdapter> {
  class Routes {
    async run(_key: string, criticalSection: CriticalSection) {
      await criticalSection();
    }
    async locked(_id: string) {
      return 'done';
    }
    async plain(_id: string) {
      return 'done';
    }
  }
  const { prototype } = Routes;
  const applyDecorators = (name: keyof Routes, decorators: MethodDecorator[]) => {
    const descriptor = Object.getOwnPropertyDescriptor(prototype, name);
    Object.defineProperty(
      prototype,
      name,
      Reflect.decorate(decorators, prototype, name, descriptor),
    );
  };
  for (const route of ['locked', 'plain']) Param('id')(prototype, route, 0);
  applyDecorators('run', lockDecorators);
  applyDecorators('locked', [Get('locked/:id'), ...lockDecorators]);
  applyDecorators('plain', [Get('plain/:id')]);
  Controller()(Routes);

  class App {}
  Module({ ...metadata, controllers: [Routes] })(App);
  const app = await NestFactory.create(App, { logger: false, abortOnError: false });
  const routes = (await app.init()).get(Routes);
  return {
    createRunner: () => (key, criticalSection) => routes.run(key as string, criticalSection),
    listen: async () => ((await app.listen(0, HOST)).address() as AddressInfo).port,
  };
}
