import { once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { beforeEach, describe, expect, it } from '@jest/globals';
import {
  type CallHandler,
  Controller,
  type ExecutionContext,
  Injectable,
  type INestApplication,
  type NestInterceptor,
  NotFoundException,
  Param,
  ParseIntPipe,
  Post,
  RequestTimeoutException,
  Res,
  Scope,
  Sse,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { defer, map, mergeMap, NEVER, Observable, race, Subject, throwError } from 'rxjs';
import {
  DistributedLock,
  DistributedLockInterceptor,
  LockService,
  type RedisLockModuleOptions,
} from '../../lib/index.ts';
import { waitUntil } from '../../harness/wait-until.ts';
import { AppFixture, Barrier } from '../support/app-fixture.ts';

const fixture = new AppFixture();
const KEY = 'secret-key';
const timeoutTrigger = new Subject<void>();
let barrier: Barrier;
let runCount: number;
let wasKeyComputed: boolean;

class TimeoutInterceptor implements NestInterceptor {
  intercept(_context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const timeout = timeoutTrigger.pipe(
      mergeMap(() => throwError(() => new RequestTimeoutException())),
    );
    return race(next.handle(), timeout);
  }
}

class EnvelopeInterceptor implements NestInterceptor {
  intercept(_context: ExecutionContext, next: CallHandler): Observable<unknown> {
    return next.handle().pipe(map((data: unknown) => ({ data })));
  }
}

class WaitForDisconnectGuard {
  async canActivate(context: ExecutionContext): Promise<boolean> {
    const closed = once(context.switchToHttp().getRequest<IncomingMessage>().socket, 'close');
    await Promise.all([closed, barrier.wait()]);
    return true;
  }
}

@Injectable()
class TaskService {
  @DistributedLock({ key: KEY })
  async run(): Promise<string> {
    return 'ran';
  }

  @DistributedLock({ key: KEY, onHeld: () => null })
  async runIfFree(): Promise<void> {}

  @DistributedLock({ key: KEY, wait: '20s' })
  async runWithWait(): Promise<void> {
    runCount++;
  }
}

@Controller()
class Routes {
  constructor(
    private readonly taskService: TaskService,
    private readonly locks: LockService,
  ) {}

  @Post('locked')
  @DistributedLock({ key: KEY })
  async locked(): Promise<boolean> {
    runCount++;
    return fixture.isLocked(KEY);
  }

  @Post('accounts/:id')
  @UseInterceptors(TimeoutInterceptor)
  @DistributedLock({ key: (id: number) => `account:${id}` })
  async updateAccount(@Param('id', ParseIntPipe) _id: number): Promise<void> {
    await barrier.wait();
  }

  @Post('enveloped')
  @UseInterceptors(EnvelopeInterceptor)
  @DistributedLock({ key: KEY })
  async getEnveloped(): Promise<void> {}

  @Post('manual-response')
  @DistributedLock({ key: KEY })
  async sendManualResponse(@Res() response: { send(body: string): void }): Promise<void> {
    response.send('ran');
  }

  @Post('stream')
  @DistributedLock({ key: KEY })
  getStream(): Observable<boolean> {
    return defer(() => fixture.isLocked(KEY));
  }

  @Post('promised-stream')
  @DistributedLock({ key: KEY })
  async getPromisedStream(): Promise<Observable<boolean>> {
    return defer(() => fixture.isLocked(KEY));
  }

  @Post('bound-again')
  @UseInterceptors(DistributedLockInterceptor, new DistributedLockInterceptor())
  @DistributedLock({ key: KEY, reentrant: false })
  async runWithDuplicateInterceptors(): Promise<boolean> {
    return fixture.isLocked(KEY);
  }

  @Post('fallback')
  @DistributedLock({ key: KEY, onHeld: () => 'cached' })
  async runWithFallback(): Promise<void> {}

  @Post('lost')
  @DistributedLock({ key: KEY })
  async loseLock(): Promise<void> {
    await fixture.holdKey(KEY);
  }

  @Post('missing')
  @DistributedLock({ key: KEY })
  async loseLockAndThrow(): Promise<void> {
    await fixture.holdKey(KEY);
    throw new NotFoundException();
  }

  @Post('with-wait')
  @DistributedLock({ key: KEY, wait: '20s' })
  async waitForLock(): Promise<void> {
    runCount++;
  }

  @Post('late')
  @UseGuards(WaitForDisconnectGuard)
  @DistributedLock({
    key: () => {
      wasKeyComputed = true;
      return KEY;
    },
    wait: '20s',
  })
  async runAfterDisconnect(): Promise<void> {
    runCount++;
  }

  @Post('service')
  callService(): Promise<string> {
    return this.taskService.run();
  }

  @Post('service-stream')
  streamServiceResult(): Observable<string> {
    return defer(() => this.taskService.run());
  }

  @Post('service-awaited')
  async awaitService(): Promise<void> {
    await this.taskService.run();
  }

  @Post('service-enveloped')
  @UseInterceptors(EnvelopeInterceptor)
  callServiceWithEnvelope(): Promise<string> {
    return this.taskService.run();
  }

  @Post('service-optional')
  async callServiceIfFree(): Promise<void> {
    await this.taskService.runIfFree();
  }

  @Sse('events')
  @DistributedLock({ key: KEY })
  streamEvents(): Observable<never> {
    return NEVER;
  }

  @Post('service-handled')
  async callServiceWithFallback(): Promise<string> {
    return (await this.taskService.run()) ?? 'later';
  }

  @Post('service-with-wait')
  callServiceWithWait(): Promise<void> {
    return this.taskService.runWithWait();
  }

  @Post('with-lock')
  callWithLock(): Promise<string> {
    return this.locks.withLock(KEY, () => 'ran');
  }

  @Post('upgrade')
  @DistributedLock({ key: KEY, mode: 'read' })
  async upgradeReadLock(): Promise<void> {
    await this.locks.withLock(KEY, () => {}, { reentrant: true });
  }

  @Post('nothing')
  async returnNull(): Promise<null> {
    await barrier.wait();
    return null;
  }
}

@Controller()
@UseInterceptors(EnvelopeInterceptor)
class EnvelopedRoutes {
  constructor(private readonly taskService: TaskService) {}

  @Post('class-enveloped')
  run(): Promise<string> {
    return this.taskService.run();
  }
}

@Controller({ scope: Scope.REQUEST })
class ScopedRoutes {
  @Post('scoped')
  @DistributedLock({ key: KEY })
  async runInRequestScope(): Promise<boolean> {
    return fixture.isLocked(KEY);
  }
}

describe.each([
  ['Express', ExpressAdapter],
  ['Fastify', FastifyAdapter],
])('over %s', (_name, Adapter) => {
  let app: INestApplication;

  async function startApp(lock?: RedisLockModuleOptions): Promise<void> {
    const options = {
      controllers: [Routes, EnvelopedRoutes, ScopedRoutes],
      providers: [TaskService],
      lock,
    };
    app = await fixture.startHttpApp(options, new Adapter());
  }

  async function post(path: string, signal?: AbortSignal) {
    const response = await fetch(`${await app.getUrl()}/${path}`, { method: 'POST', signal });
    const retryAfter = response.headers.get('Retry-After');
    return { status: response.status, retryAfter, body: await response.text() };
  }

  /** Returns a function that aborts the request and resolves when the server socket closes. */
  async function startRequest(path: string): Promise<() => Promise<void>> {
    const abortController = new AbortController();
    const response = post(path, abortController.signal).catch(() => {});
    const [request] = (await once(app.getHttpServer(), 'request')) as [IncomingMessage];
    return async () => {
      abortController.abort();
      await Promise.all([response, once(request.socket, 'close')]);
    };
  }

  const getWaiterCount = async () => (await app.get(LockService).inspect(KEY))?.waiting;

  beforeEach(async () => {
    barrier = new Barrier();
    runCount = 0;
    wasKeyComputed = false;
    await startApp();
  });

  it('responds after the handler has run under the lock and released it', async () => {
    for (const path of ['locked', 'stream', 'promised-stream', 'bound-again', 'scoped']) {
      expect({ path, ...(await post(path)) }).toMatchObject({ path, status: 201, body: 'true' });
      expect(await fixture.isLocked(KEY)).toBe(false);
    }
  });

  it('responds 409 with Retry-After, and omits the key, for a skipped handler', async () => {
    await fixture.holdKey(KEY);
    const { status, retryAfter, body } = await post('locked');
    expect([status, runCount]).toEqual([409, 0]);
    expect(Number(retryAfter)).toBeGreaterThan(30);
    expect(retryAfter).toMatch(/^\d\d$/);
    expect(JSON.parse(body)).toEqual({
      statusCode: 409,
      error: 'Conflict',
      message: 'The resource is busy. Try again later.',
    });
    expect(fixture.logs.warn).toEqual([`Skipped Routes.locked: the lock "${KEY}" is held.`]);
    expect(fixture.logs.error).toEqual([]);
  });

  it('responds 409 regardless of how the skipped handler sends its response', async () => {
    await fixture.holdKey(KEY);
    for (const path of [
      'enveloped',
      'manual-response',
      'stream',
      'promised-stream',
      'bound-again',
      'scoped',
    ]) {
      expect({ path, ...(await post(path)) }).toMatchObject({ path, status: 409 });
    }
  });

  it('responds 409 for an undecorated handler whose service is skipped or throws LockHeldError', async () => {
    await fixture.holdKey(KEY);
    for (const path of [
      'service',
      'service-stream',
      'service-awaited',
      'service-enveloped',
      'class-enveloped',
      'with-lock',
    ]) {
      const expected = { path, status: 409, retryAfter: expect.any(String) };
      expect({ path, ...(await post(path)) }).toMatchObject(expected);
    }
  });

  it('responds 409 for a skipped service, even if a global interceptor wraps every result', async () => {
    const module = await fixture.compileModule({ controllers: [Routes], providers: [TaskService] });
    app = module.createNestApplication(new Adapter(), { forceCloseConnections: true });
    await fixture
      .closeAfterTest(app)
      .useGlobalInterceptors(new EnvelopeInterceptor())
      .listen(0, '127.0.0.1');
    expect(await post('service')).toMatchObject({ status: 201, body: '{"data":"ran"}' });
    await fixture.holdKey(KEY);
    expect((await post('service')).status).toBe(409);
  });

  it('lets a handler or onHeld provide the response to a skipped call', async () => {
    await fixture.holdKey(KEY);
    expect(await post('service-handled')).toMatchObject({ status: 201, body: 'later' });
    expect(await post('fallback')).toMatchObject({ status: 201, body: 'cached' });
    expect((await post('service-optional')).status).toBe(201);
  });

  it("does not attribute a null result to another request's skipped call", async () => {
    await fixture.holdKey(KEY);
    const unrelatedResponse = post('nothing');
    await barrier.reached;
    expect((await post('service')).status).toBe(409);
    barrier.open();
    expect((await unrelatedResponse).status).toBe(201);
  });

  it('intercepts only decorated handlers when globalInterceptor is false', async () => {
    await startApp({ globalInterceptor: false });
    await fixture.holdKey(KEY);
    expect([(await post('locked')).status, (await post('service')).status]).toEqual([409, 201]);
  });

  it('responds 503 during an outage', async () => {
    await startApp(await fixture.createOutageOptions());
    for (const path of ['locked', 'service', 'with-lock']) {
      const body = expect.not.stringContaining(KEY);
      expect({ path, ...(await post(path)) }).toMatchObject({ path, status: 503, body });
    }
    expect(runCount).toBe(0);
  });

  it('responds 500 for a lost lock, and logs the key but omits it from the response', async () => {
    expect(await post('lost')).toMatchObject({
      status: 500,
      body: expect.not.stringContaining(KEY),
    });
    expect(fixture.logs.error).toContainEqual(expect.stringContaining(KEY));
  });

  it('responds with a generic 500 for a write lock inside a read lock', async () => {
    const { status, body } = await post('upgrade');
    expect([status, JSON.parse(body).message]).toEqual([500, 'Internal server error']);
    expect(fixture.logs.error).toEqual([expect.stringContaining('inside a read lock')]);
  });

  it("responds with the handler's exception, even if the lock was also lost", async () => {
    expect((await post('missing')).status).toBe(404);
  });

  it.each([0, 3])(
    'sends an error event on an @Sse route whose lock is held, with a Redis delay of %d ms',
    async (delayMs) => {
      const proxy = await fixture.startProxy();
      proxy.setDelay(delayMs);
      await startApp({ redis: proxy.url });
      await fixture.holdKey(KEY);
      await app.get(LockService).ping();
      const response = await fetch(`${await app.getUrl()}/events`);
      expect(response.status).toBe(200);
      expect(await response.text()).toMatch(/event: error\n.*data: The resource is busy/s);
    },
  );

  it('releases the lock of an idle @Sse route when its client disconnects', async () => {
    const abortController = new AbortController();
    await fetch(`${await app.getUrl()}/events`, { signal: abortController.signal });
    await waitUntil(() => fixture.isLocked(KEY));
    abortController.abort();
    await waitUntil(async () => !(await fixture.isLocked(KEY)), { timeoutMs: 5000 });
  });

  it('uses the same lock for /007 and /7', async () => {
    const firstResponse = post('accounts/007');
    await barrier.reached;
    expect((await post('accounts/7')).status).toBe(409);
    barrier.open();
    expect((await firstResponse).status).toBe(201);
  });

  it('holds the lock until the handler ends, after an outer interceptor has timed out', async () => {
    const firstResponse = post('accounts/7');
    await barrier.reached;
    timeoutTrigger.next();
    expect((await firstResponse).status).toBe(408);
    expect((await post('accounts/7')).status).toBe(409);
    barrier.open();
    await waitUntil(async () => !(await fixture.isLocked('account:7')));
  });

  it('holds the lock until the handler ends, after the client has disconnected', async () => {
    const disconnect = await startRequest('accounts/7');
    await barrier.reached;
    await disconnect();
    expect((await post('accounts/7')).status).toBe(409);
    barrier.open();
    await waitUntil(async () => !(await fixture.isLocked('account:7')));
  });

  it('removes a disconnected client from the queue', async () => {
    const lease = await app.get(LockService).acquire(KEY);
    const disconnect = await startRequest('with-wait');
    await waitUntil(async () => (await getWaiterCount()) === 1);
    await disconnect();
    await waitUntil(async () => (await getWaiterCount()) === 0, { timeoutMs: 10_000 });
    await lease.release();
    expect((await post('with-wait')).status).toBe(201);
    expect([runCount, fixture.logs.error]).toEqual([1, []]);
  });

  it('does not queue a client that disconnected while the guards ran', async () => {
    const disconnect = await startRequest('late');
    await barrier.reached;
    await disconnect();
    barrier.open();
    await waitUntil(() => wasKeyComputed);
    await app.get(LockService).withLock(KEY, () => {}, { wait: '20s' });
    expect(runCount).toBe(0);
  });

  it('finishes a running handler, even if its client disconnects while a service waits for a lock', async () => {
    const lease = await app.get(LockService).acquire(KEY);
    const disconnect = await startRequest('service-with-wait');
    await waitUntil(async () => (await getWaiterCount()) === 1);
    await disconnect();
    await lease.release();
    expect(await waitUntil(() => runCount)).toBe(1);
  });
});
