import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { CqrsModule, EventBus, EventsHandler } from '@nestjs/cqrs';
import { EventEmitter2, EventEmitterModule, OnEvent } from '@nestjs/event-emitter';
import { DistributedLock, LockService, type RedisLockModuleOptions } from '../../lib/index.ts';
import { waitUntil } from '../../harness/wait-until.ts';
import { AppFixture, Barrier } from '../support/app-fixture.ts';

const fixture = new AppFixture();

@Injectable()
class Orders {
  readonly steps: string[] = [];

  constructor(private readonly events: EventEmitter2) {}

  @DistributedLock({ key: 'order', reentrant: true })
  async placeOrder(event: string, barrier: Barrier): Promise<void> {
    this.events.emit(event);
    await barrier.wait();
    this.steps.push('placed');
  }

  @OnEvent('skipping')
  @DistributedLock({ key: 'order' })
  async skipping(): Promise<void> {
    this.steps.push('handled');
  }

  @DistributedLock({ key: 'order', wait: '20s' })
  @OnEvent('waiting')
  async handleWithWait(): Promise<void> {
    this.steps.push('handled');
  }

  @OnEvent('stacked')
  @DistributedLock({ key: 'order' })
  @DistributedLock({ key: 'stock' })
  async handleWithTwoLocks(barrier: Barrier): Promise<void> {
    await this.placeOrder('nothing', barrier);
  }
}

async function startApp(lock?: RedisLockModuleOptions) {
  const imports = [EventEmitterModule.forRoot()];
  const app = await fixture.startApp({ imports, providers: [Orders], lock });
  return { orders: app.get(Orders), events: app.get(EventEmitter2), locks: app.get(LockService) };
}

it('skips an event handler instead of running it concurrently with the locked emitter', async () => {
  const { orders } = await startApp();
  const barrier = new Barrier();
  const pendingOrder = orders.placeOrder('skipping', barrier);
  await waitUntil(() => fixture.logs.warn.some((line) => line.includes('Skipped Orders.skipping')));
  barrier.open();
  await pendingOrder;
  expect(orders.steps).toEqual(['placed']);
});

it('runs an event handler with wait after the locked emitter returns', async () => {
  const { orders, locks } = await startApp();
  const barrier = new Barrier();
  const pendingOrder = orders.placeOrder('waiting', barrier);
  await waitUntil(async () => (await locks.inspect('order'))?.waiting === 1);
  barrier.open();
  await pendingOrder;
  await waitUntil(() => orders.steps.length === 2);
  expect(orders.steps).toEqual(['placed', 'handled']);
});

it("lets an event handler's nested calls re-enter all of its locks", async () => {
  const { orders, events } = await startApp();
  const barrier = new Barrier();
  barrier.open();
  await events.emitAsync('stacked', barrier);
  expect(orders.steps).toEqual(['placed']);
});

it('logs an outage as the error of the event handler', async () => {
  const { orders, events } = await startApp(await fixture.createOutageOptions());
  await events.emitAsync('skipping');
  expect(orders.steps).toEqual([]);
  expect(fixture.logs.error).toContainEqual(expect.stringContaining('"order" is unavailable'));
});

it('runs a CQRS event handler after the holder that published the event', async () => {
  const steps: string[] = [];
  class OrderPlaced {}
  @EventsHandler(OrderPlaced)
  class OrderPlacedHandler {
    @DistributedLock({ key: 'order', wait: Infinity })
    async handle(): Promise<void> {
      steps.push('handled');
    }
  }
  const app = await fixture.startApp({
    imports: [CqrsModule.forRoot()],
    providers: [OrderPlacedHandler],
  });
  const locks = app.get(LockService);
  await locks.withLock('order', async () => {
    app.get(EventBus).publish(new OrderPlaced());
    await waitUntil(async () => steps.length > 0 || (await locks.inspect('order'))?.waiting);
    steps.push('placed');
  });
  await waitUntil(() => steps.length === 2);
  expect(steps).toEqual(['placed', 'handled']);
});
