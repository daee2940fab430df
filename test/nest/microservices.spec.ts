import type { AddressInfo, Server } from 'node:net';
import { describe, expect, it } from '@jest/globals';
import { Controller } from '@nestjs/common';
import {
  ClientProxyFactory,
  EventPattern,
  MessagePattern,
  Payload,
  Transport,
} from '@nestjs/microservices';
import { lastValueFrom } from 'rxjs';
import { DistributedLock, type RedisLockModuleOptions } from '../../lib/index.ts';
import { waitUntil } from '../../harness/wait-until.ts';
import { AppFixture } from '../support/app-fixture.ts';

const fixture = new AppFixture();

@Controller()
class Stock {
  readonly observedLockStates: boolean[] = [];

  @MessagePattern('reserve')
  @DistributedLock({ key: (sku) => `sku:${sku}` })
  async reserve(@Payload() sku: string): Promise<boolean> {
    return fixture.isLocked(`sku:${sku}`);
  }

  @MessagePattern('undecorated')
  delegateReserve(@Payload() sku: string): Promise<boolean> {
    return this.reserve(sku);
  }

  @DistributedLock({ key: (sku) => `sku:${sku}` })
  @EventPattern('restocked')
  async restocked(@Payload() sku: string): Promise<void> {
    this.observedLockStates.push(await fixture.isLocked(`sku:${sku}`));
  }
}

async function startServerAndClient(lock?: RedisLockModuleOptions) {
  const module = await fixture.compileModule({ controllers: [Stock], lock });
  const options = { host: '127.0.0.1', port: 0 };
  const service = module.createNestMicroservice({ transport: Transport.TCP, options });
  await fixture.closeAfterTest(service).listen();
  const { port } = service.unwrap<Server>().address() as AddressInfo;
  const client = ClientProxyFactory.create({
    transport: Transport.TCP,
    options: { ...options, port },
  });
  fixture.closeAfterTest(client);
  return {
    send: (pattern: string) => lastValueFrom(client.send(pattern, '7')),
    emit: () => lastValueFrom(client.emit('restocked', '7')),
    observedLockStates: service.get(Stock).observedLockStates,
  };
}

describe('a request', () => {
  it('is handled under its lock', async () => {
    expect(await (await startServerAndClient()).send('reserve')).toBe(true);
  });

  it.each(['reserve', 'undecorated'])('to %s fails when the lock is held', async (pattern) => {
    await fixture.holdKey('sku:7');
    await expect((await startServerAndClient()).send(pattern)).rejects.toEqual({
      status: 'error',
      code: 'LOCK_HELD',
      message: 'The resource is busy. Try again later.',
      retryAfterMs: expect.any(Number),
    });
  });

  it('fails in an outage', async () => {
    const { send } = await startServerAndClient(await fixture.createOutageOptions());
    await expect(send('reserve')).rejects.toEqual({
      status: 'error',
      code: 'LOCK_UNAVAILABLE',
      message: 'The resource cannot be locked now. Try again later.',
    });
  });
});

describe('an event', () => {
  it('is handled under its lock', async () => {
    const { emit, observedLockStates } = await startServerAndClient();
    await emit();
    await waitUntil(() => observedLockStates.length);
    expect(observedLockStates).toEqual([true]);
  });

  it('is skipped with a warning, and no error, when the lock is held', async () => {
    await fixture.holdKey('sku:7');
    const { emit, send, observedLockStates } = await startServerAndClient();
    await emit();
    await waitUntil(() =>
      fixture.logs.warn.some((line) => line.includes('Skipped Stock.restocked')),
    );
    // After one more round trip, Nest has finished processing the event.
    await expect(send('reserve')).rejects.toMatchObject({ code: 'LOCK_HELD' });
    expect([observedLockStates, fixture.logs.error]).toEqual([[], []]);
  });

  it('is logged as failed in an outage', async () => {
    const { emit, observedLockStates } = await startServerAndClient(
      await fixture.createOutageOptions(),
    );
    await emit();
    await waitUntil(() =>
      fixture.logs.error.some((line) => line.includes('"sku:7" is unavailable')),
    );
    expect(observedLockStates).toEqual([]);
  });
});
