// Passes messages to Nest's ServerKafka in the KafkaJS format, without a broker.
import { expect, it } from '@jest/globals';
import { Controller } from '@nestjs/common';
import { EventPattern, KafkaRetriableException, Payload, ServerKafka } from '@nestjs/microservices';
import { DistributedLock, type RedisLockModuleOptions } from '../../lib/index.ts';
import { AppFixture } from '../support/app-fixture.ts';

const fixture = new AppFixture();

class UnconnectedServerKafka extends ServerKafka {
  override async listen(callback: () => void): Promise<void> {
    callback();
  }
}

@Controller()
class Stock {
  readonly handledSkus: string[] = [];

  @EventPattern('decorated')
  @DistributedLock({ key: 'sku' })
  async restock(@Payload() sku: string): Promise<void> {
    this.handledSkus.push(sku);
  }

  @EventPattern('delegating')
  async delegate(@Payload() sku: string): Promise<void> {
    await this.restock(sku);
  }
}

async function startConsumer(lock?: RedisLockModuleOptions) {
  const server = new UnconnectedServerKafka({});
  const module = await fixture.compileModule({ controllers: [Stock], lock });
  await fixture.closeAfterTest(module.createNestMicroservice({ strategy: server })).listen();
  // KafkaJS commits the offset if handleMessage resolves, and refetches the message if it rejects.
  const deliverMessage = (topic: string) =>
    server.handleMessage({
      topic,
      partition: 0,
      message: { value: Buffer.from('a'), headers: {} },
    } as never);
  return { deliverMessage, handledSkus: module.get(Stock).handledSkus };
}

it.each(['decorated', 'delegating'])(
  'rejects a skipped event with KafkaRetriableException: %s',
  async (topic) => {
    const { deliverMessage, handledSkus } = await startConsumer();
    await fixture.holdKey('sku');
    await expect(deliverMessage(topic)).rejects.toBeInstanceOf(KafkaRetriableException);
    await fixture.deleteKey('sku');
    await deliverMessage(topic);
    expect(handledSkus).toEqual(['a']);
  },
);

it('rejects an event with KafkaRetriableException during an outage', async () => {
  const { deliverMessage } = await startConsumer(await fixture.createOutageOptions());
  await expect(deliverMessage('decorated')).rejects.toBeInstanceOf(KafkaRetriableException);
});
