import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { Controller, Injectable } from '@nestjs/common';
import {
  ClientProxyFactory,
  Ctx,
  EventPattern,
  MessagePattern,
  Payload,
  RmqContext,
  Transport,
} from '@nestjs/microservices';
import { lastValueFrom } from 'rxjs';
import { DistributedLock, type RedisLockModuleOptions } from '../../lib/index.ts';
import { startRabbitMq } from '../../harness/servers/rabbitmq.ts';
import { AppFixture } from '../support/app-fixture.ts';
import { waitUntil } from '../../harness/wait-until.ts';

const fixture = new AppFixture();
let broker: Awaited<ReturnType<typeof startRabbitMq>>;
let queueCount = 0;

const acknowledgeMessage = (context: RmqContext) =>
  context.getChannelRef().ack(context.getMessage());

@Injectable()
class Stock {
  readonly handledSkus: string[] = [];

  @DistributedLock({ key: (sku) => sku })
  async restock(sku: string): Promise<void> {
    this.handledSkus.push(sku);
  }
}

@Controller()
class StockController {
  constructor(private readonly stock: Stock) {}

  @EventPattern('decorated')
  @DistributedLock({ key: (sku) => sku })
  async handleWithLock(@Payload() sku: string, @Ctx() context: RmqContext): Promise<void> {
    this.stock.handledSkus.push(sku);
    acknowledgeMessage(context);
  }

  @EventPattern('delegating')
  async handleByDelegation(@Payload() sku: string, @Ctx() context: RmqContext): Promise<void> {
    await this.stock.restock(sku);
    acknowledgeMessage(context);
  }

  @EventPattern('automatic')
  async handleWithAutoAck(@Payload() sku: string): Promise<void> {
    await this.stock.restock(sku);
  }

  @MessagePattern('request')
  @DistributedLock({ key: (sku) => sku })
  async handleRequest(@Payload() sku: string, @Ctx() context: RmqContext): Promise<string> {
    acknowledgeMessage(context);
    return sku;
  }
}

/** Starts a hybrid app, which does not inherit global interceptors, and connects a client to it. */
async function startAppAndClient(noAck: boolean, lock?: RedisLockModuleOptions) {
  const options = {
    urls: [broker.url],
    queue: `stock-${queueCount++}`,
    queueOptions: { durable: true },
  };
  const module = await fixture.compileModule({
    controllers: [StockController],
    providers: [Stock],
    lock,
  });
  const app = fixture.closeAfterTest(module.createNestApplication());
  app.connectMicroservice({
    transport: Transport.RMQ,
    options: { ...options, noAck, prefetchCount: 1 },
  });
  await (await app.startAllMicroservices()).init();
  const client = fixture.closeAfterTest(
    ClientProxyFactory.create({ transport: Transport.RMQ, options }),
  );
  return {
    emit: (pattern: string, sku: string) => lastValueFrom(client.emit(pattern, sku)),
    send: (sku: string) => lastValueFrom(client.send('request', sku)),
    handledSkus: app.get(Stock).handledSkus,
  };
}

beforeAll(async () => {
  broker = await startRabbitMq();
}, 120_000);
afterAll(async () => {
  await broker[Symbol.asyncDispose]();
});

describe('an event', () => {
  it.each([
    ['decorated', false],
    ['delegating', false],
    ['automatic', true],
  ])('is redelivered until its lock is free: %s, noAck %p', async (pattern, noAck) => {
    const { emit, handledSkus } = await startAppAndClient(noAck);
    await fixture.holdKey('a');
    await emit(pattern, 'a');
    await emit(pattern, 'b');
    await waitUntil(() => fixture.logs.warn.length >= 2);

    await fixture.deleteKey('a');
    await emit(pattern, 'c');
    await waitUntil(() => handledSkus.length === 3);
    expect([handledSkus.toSorted(), fixture.logs.error]).toEqual([['a', 'b', 'c'], []]);
  });

  it('is redelivered after an outage', async () => {
    const proxy = await fixture.startProxy();
    proxy.refuseConnections();
    const { emit, handledSkus } = await startAppAndClient(false, {
      redis: proxy.url,
      timeout: '500ms',
    });
    await emit('decorated', 'a');
    await waitUntil(() => fixture.logs.error.some((line) => line.includes('"a" is unavailable')));
    await proxy.clearFaults();
    await waitUntil(() => handledSkus.includes('a'));
  });
});

it('replies with an error to a request whose lock is held, and continues to consume', async () => {
  const { send } = await startAppAndClient(false);
  await fixture.holdKey('a');
  await expect(send('a')).rejects.toMatchObject({ code: 'LOCK_HELD' });
  expect(await send('b')).toBe('b');
});
