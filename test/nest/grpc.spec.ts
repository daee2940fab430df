import { fileURLToPath } from 'node:url';
import { status } from '@grpc/grpc-js';
import { expect, it } from '@jest/globals';
import { Controller } from '@nestjs/common';
import { ClientProxyFactory, GrpcMethod, GrpcStreamMethod, Transport } from '@nestjs/microservices';
import { lastValueFrom, Observable, of, reduce, Subject, toArray } from 'rxjs';
import { DistributedLock, LockService, type RedisLockModuleOptions } from '../../lib/index.ts';
import { reservePort } from '../../harness/redis/port.ts';
import { AppFixture } from '../support/app-fixture.ts';
import { waitForWaiterCount } from '../support/locks.ts';

const fixture = new AppFixture();
const WAIT_OPTIONS = { key: 'secret', wait: '20s' };
type Message = { value: number };

const sumValues = (messages: Observable<Message>) =>
  messages.pipe(reduce((sum, { value }) => ({ value: sum.value + value }), { value: 0 }));

@Controller()
class Counter {
  @GrpcStreamMethod()
  @DistributedLock(WAIT_OPTIONS)
  sum(messages: Observable<Message>): Observable<Message> {
    return sumValues(messages);
  }

  @DistributedLock(WAIT_OPTIONS)
  @GrpcStreamMethod()
  sumWithLockOnTop(messages: Observable<Message>): Observable<Message> {
    return sumValues(messages);
  }

  @GrpcStreamMethod()
  @DistributedLock(WAIT_OPTIONS)
  async sumAsync(messages: Observable<Message>): Promise<Message> {
    return lastValueFrom(sumValues(messages));
  }

  @GrpcStreamMethod()
  @DistributedLock(WAIT_OPTIONS)
  echo(messages: Observable<Message>): Observable<Message> {
    const replies = new Subject<Message>();
    messages.subscribe(replies);
    return replies.asObservable();
  }

  @GrpcMethod()
  @DistributedLock({ key: 'secret' })
  async get(message: Message): Promise<Message> {
    await fixture.deleteKey('secret');
    return message;
  }
}

async function startServerAndClient(lock?: RedisLockModuleOptions) {
  const portReservation = await reservePort();
  fixture.closeAfterTest({ close: () => portReservation.release() });
  const protoPath = fileURLToPath(new URL('apps/counter.proto', import.meta.url));
  const options = {
    transport: Transport.GRPC,
    options: { package: 'counter', protoPath, url: `127.0.0.1:${portReservation.port}` },
  } as const;
  const module = await fixture.compileModule({ controllers: [Counter], lock });
  await fixture.closeAfterTest(module.createNestMicroservice(options)).listen();
  const client = fixture.closeAfterTest(ClientProxyFactory.create(options));
  const service =
    client.getService<Record<string, (input: unknown) => Observable<Message>>>('Counter');
  const callMethod = (method: string, input: unknown) =>
    lastValueFrom(service[method]!(input).pipe(toArray()));
  return { callMethod, locks: module.get(LockService) };
}

it.each([
  ['sum', [6]],
  ['sumWithLockOnTop', [6]],
  ['sumAsync', [6]],
  ['echo', [1, 2, 3]],
])(
  'delivers every streamed message to %s, with and without waiting for the lock',
  async (method, values) => {
    const { callMethod, locks } = await startServerAndClient();
    const streamMessages = () => callMethod(method, of({ value: 1 }, { value: 2 }, { value: 3 }));
    const expected = values.map((value) => ({ value }));
    expect(await streamMessages()).toEqual(expected);

    const lease = await locks.acquire('secret', { wait: '5s' });
    const pendingReplies = streamMessages();
    await waitForWaiterCount(locks, 'secret', 1);
    await lease.release();
    expect(await pendingReplies).toEqual(expected);
  },
);

it.each(['ABORTED', 'UNAVAILABLE', 'INTERNAL'] as const)(
  'responds with status %s, and omits the key',
  async (statusName) => {
    const { callMethod } = await startServerAndClient(
      statusName === 'UNAVAILABLE' ? await fixture.createOutageOptions() : {},
    );
    if (statusName === 'ABORTED') await fixture.holdKey('secret');
    await expect(callMethod('get', { value: 1 })).rejects.toMatchObject({
      code: status[statusName],
      details: expect.stringMatching(/^The (resource|lock) (?!.*secret)/),
    });
  },
);
