import { expect, it } from '@jest/globals';
import { UseInterceptors } from '@nestjs/common';
import { MessageBody, SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { io, type Socket } from 'socket.io-client';
import {
  DistributedLock,
  DistributedLockInterceptor,
  LockService,
  type RedisLockModuleOptions,
} from '../../lib/index.ts';
import { AppFixture } from '../support/app-fixture.ts';

const fixture = new AppFixture();

@WebSocketGateway()
class Rooms {
  constructor(private readonly locks: LockService) {}

  @SubscribeMessage('edit')
  @DistributedLock({ key: (room) => `room:${room}` })
  async edit(@MessageBody() room: string): Promise<{ locked: boolean }> {
    return { locked: await fixture.isLocked(`room:${room}`) };
  }

  @SubscribeMessage('clear')
  @UseInterceptors(DistributedLockInterceptor)
  clear(@MessageBody() room: string): Promise<void> {
    return this.locks.withLock(`room:${room}`, () => {});
  }
}

async function startAppAndConnect(lock?: RedisLockModuleOptions): Promise<Socket> {
  const app = await fixture.startHttpApp({ providers: [Rooms], lock });
  return fixture.closeAfterTest(
    io(await app.getUrl(), { transports: ['websocket'], forceNew: true }),
  );
}

function emitAndWaitForException(socket: Socket, message: string): Promise<unknown> {
  return new Promise((resolve) => socket.once('exception', resolve).emit(message, '7'));
}

it('runs a gateway handler under its lock', async () => {
  expect(await (await startAppAndConnect()).emitWithAck('edit', '7')).toEqual({ locked: true });
});

it.each(['edit', 'clear'])('emits an exception when the lock of %s is held', async (pattern) => {
  await fixture.holdKey('room:7');
  expect(await emitAndWaitForException(await startAppAndConnect(), pattern)).toEqual({
    status: 'error',
    code: 'LOCK_HELD',
    message: 'The resource is busy. Try again later.',
    retryAfterMs: expect.any(Number),
    cause: { pattern },
  });
});

it('emits an exception in an outage', async () => {
  const exception = await emitAndWaitForException(
    await startAppAndConnect(await fixture.createOutageOptions()),
    'edit',
  );
  expect(exception).toMatchObject({ status: 'error', code: 'LOCK_UNAVAILABLE' });
  expect(JSON.stringify(exception)).not.toContain('room:7');
});
