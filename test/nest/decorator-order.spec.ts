import { describe, expect, it } from '@jest/globals';
import { applyDecorators, Controller, Get, UseGuards } from '@nestjs/common';
import { EventEmitter2, EventEmitterModule, OnEvent } from '@nestjs/event-emitter';
import { Cron, ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import { ApiOkResponse, ApiOperation, DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { DistributedLock } from '../../lib/index.ts';
import { waitUntil } from '../../harness/wait-until.ts';
import { AppFixture } from '../support/app-fixture.ts';

const fixture = new AppFixture();

/** Simulates a third-party wrapping decorator that preserves the method's metadata. */
const WrapResultInArray: MethodDecorator = (_prototype, _name, descriptor: PropertyDescriptor) => {
  const method = descriptor.value as (...args: unknown[]) => Promise<unknown>;
  descriptor.value = async function (this: object, ...args: unknown[]): Promise<unknown> {
    return [await method.apply(this, args)];
  };
  for (const key of Reflect.getOwnMetadataKeys(method)) {
    Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, method), descriptor.value);
  }
};

describe.each(['above', 'below'])('@DistributedLock %s other decorators', (position) => {
  function LockedWith(...otherDecorators: MethodDecorator[]): MethodDecorator {
    const lock = DistributedLock({ key: 'a' });
    // applyDecorators applies its arguments in order, so the last argument is the outermost.
    return position === 'above'
      ? applyDecorators(...otherDecorators, lock)
      : applyDecorators(lock, ...otherDecorators);
  }

  @Controller()
  class Handlers {
    readonly observedLockStates: boolean[] = [];

    @LockedWith(Get('open'), ApiOperation({ summary: 'Opens' }), ApiOkResponse({ type: Boolean }))
    async open(): Promise<boolean> {
      return fixture.isLocked('a');
    }

    @LockedWith(Get('guarded'), UseGuards({ canActivate: () => false }))
    async getGuarded(): Promise<void> {}

    @LockedWith(Get('wrapped'), WrapResultInArray)
    async getWrapped(): Promise<boolean> {
      return fixture.isLocked('a');
    }

    @LockedWith(Cron('0 0 1 1 *', { name: 'yearly' }))
    async runYearly(): Promise<void> {
      this.observedLockStates.push(await fixture.isLocked('a'));
    }

    @LockedWith(OnEvent('ordered'))
    async handleOrdered(): Promise<void> {
      this.observedLockStates.push(await fixture.isLocked('a'));
    }
  }

  async function startApp() {
    const imports = [ScheduleModule.forRoot(), EventEmitterModule.forRoot()];
    const app = await fixture.startHttpApp({ imports, controllers: [Handlers] });
    const sendGet = async (path: string) => fetch(`${await app.getUrl()}/${path}`);
    return { app, sendGet, observedLockStates: app.get(Handlers).observedLockStates };
  }

  it('preserves the route', async () => {
    const { sendGet } = await startApp();
    expect(await (await sendGet('open')).json()).toBe(true);
    await fixture.holdKey('a');
    expect((await sendGet('open')).status).toBe(409);
  });

  it('preserves the guard', async () => {
    const { sendGet } = await startApp();
    expect((await sendGet('guarded')).status).toBe(403);
  });

  it('preserves another wrapping decorator', async () => {
    const { sendGet } = await startApp();
    expect(await (await sendGet('wrapped')).json()).toEqual([true]);
    await fixture.holdKey('a');
    expect((await sendGet('wrapped')).status).toBe(409);
  });

  it('preserves the cron job, and retains its key after the run', async () => {
    const { app, observedLockStates } = await startApp();
    await app.get(SchedulerRegistry).getCronJob('yearly').fireOnTick();
    await waitUntil(() => observedLockStates.length);
    await app.close();
    expect([...observedLockStates, await fixture.isLocked('a')]).toEqual([true, true]);
  });

  it('preserves the event listener', async () => {
    const { app, observedLockStates } = await startApp();
    await app.get(EventEmitter2).emitAsync('ordered');
    expect(observedLockStates).toEqual([true]);
  });

  it('preserves the route in the OpenAPI document', async () => {
    const { app } = await startApp();
    const document = SwaggerModule.createDocument(app, new DocumentBuilder().build());
    expect(document.paths['/open']?.get).toMatchObject({
      operationId: 'Handlers_open',
      summary: 'Opens',
      responses: { 200: { content: { 'application/json': { schema: { type: 'boolean' } } } } },
    });
  });
});
