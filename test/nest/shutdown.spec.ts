import { describe, expect, it } from '@jest/globals';
import { Controller, type DynamicModule, Post } from '@nestjs/common';
import {
  DistributedLock,
  Lease,
  LockService,
  OnLeadership,
  RedisLockModule,
} from '../../lib/index.ts';
import { TestProcess } from '../support/process.ts';
import { waitUntil } from '../../harness/wait-until.ts';
import { AppFixture, Barrier } from '../support/app-fixture.ts';

const fixture = new AppFixture();

function spawnApp(file: string): TestProcess<string> {
  return new TestProcess(new URL(`apps/${file}`, import.meta.url), { args: [fixture.redis.url] });
}

it('on SIGTERM, holds each lock until its task ends, releases it, and exits', async () => {
  await using app = spawnApp('shutdown.ts');
  const url = await app.receive((message) => message.startsWith('http'));
  const request = fetch(url, { method: 'POST', headers: { Connection: 'close' } });
  const keys = ['request', 'job', 'classic'];
  for (const key of keys) await app.receive(`working on ${key}`);

  app.child.kill('SIGTERM');
  await app.receive('shutting down');
  for (const key of keys) {
    if (key === 'job') await waitUntil(() => /Waiting up to .*"job"/.test(app.output));
    expect([key, app.isRunning, await fixture.isLocked(key)]).toEqual([key, true, true]);
    app.send(key);
    await waitUntil(async () => !(await fixture.isLocked(key)), { timeoutMs: 10_000 });
  }
  expect(await (await request).text()).toBe('finished');
  expect(await app.exited).toEqual({ code: null, signal: 'SIGTERM' });
});

it('leaves no open handle that keeps the process alive after close()', async () => {
  await using script = spawnApp('script.ts');
  expect(await script.exited).toEqual({ code: 0, signal: null });
  expect(script.output).toContain('locked');
});

it('responds 503 at shutdown to a request with wait: Infinity, so that the server can drain', async () => {
  @Controller()
  class WaitingController {
    @Post()
    @DistributedLock({ key: 'a', wait: Infinity })
    async run(): Promise<void> {}
  }
  await using _lease = await (await fixture.startApp()).get(LockService).acquire('a');
  const app = (
    await fixture.compileModule({ controllers: [WaitingController] })
  ).createNestApplication();
  await fixture.closeAfterTest(app).listen(0, '127.0.0.1');
  const request = fetch(await app.getUrl(), { method: 'POST', headers: { Connection: 'close' } });
  await waitUntil(async () => (await app.get(LockService).inspect('a'))?.waiting === 1);
  await app.close();
  expect((await request).status).toBe(503);
});

it('after shutdownTimeout, aborts the signal of a held lease, and lets its key expire', async () => {
  const app = await fixture.startApp({ lock: { shutdownTimeout: '50ms' } });
  const lease = await app.get(LockService).acquire('a');
  await app.close();
  expect([lease.signal.aborted, await fixture.isLocked('a')]).toEqual([true, true]);
});

it('waits for shutdownTimeout only once when a leader method never returns', async () => {
  const barrier = new Barrier();
  class NonTerminatingLeader {
    @OnLeadership({ key: 'a' })
    lead(_lease: Lease): Promise<void> {
      return barrier.wait();
    }
  }
  const app = await fixture.startApp({
    providers: [NonTerminatingLeader],
    lock: { shutdownTimeout: '300ms' },
  });
  await barrier.reached;
  await app.close();
  expect(fixture.logs.log).toContainEqual(expect.stringMatching(/^Waiting up to \d{1,2} ms/));
  expect(await fixture.isLocked('a')).toBe(true);
});

describe.each(['before', 'after'])('a module that is imported %s RedisLockModule', (position) => {
  async function startApp(hook: string, isGlobal: boolean, onClose: () => unknown) {
    class Connection {
      [hook] = onClose;
    }
    const imports: DynamicModule[] = [RedisLockModule.forRoot(fixture.options)];
    const database = { module: class DatabaseModule {}, global: isGlobal, providers: [Connection] };
    imports.splice(position === 'before' ? 0 : 1, 0, database);
    return (await fixture.compileBareModule({ imports })).init();
  }

  it.each([
    ['onModuleDestroy', false],
    ['onModuleDestroy', true],
    ['beforeApplicationShutdown', false],
    ['onApplicationShutdown', false],
    ['onApplicationShutdown', true],
  ])('runs %s after a locked callback has ended (global: %p)', async (hook, isGlobal) => {
    const order: string[] = [];
    const app = await startApp(hook, isGlobal, () => order.push('closed'));
    const barrier = new Barrier();
    const call = app
      .get(LockService)
      .withLock('a', () => barrier.wait().then(() => order.push('done')));
    await barrier.reached;
    setTimeout(barrier.open, 100);
    await Promise.all([app.close(), call]);
    expect(order).toEqual(['done', 'closed']);
  });

  it('runs onApplicationShutdown after a getLock() lock is unlocked, and can still acquire a lock', async () => {
    let result: unknown;
    const app = await startApp('onApplicationShutdown', false, async () => {
      result = await locks.withLock('a', () => 'ran');
    });
    const locks: LockService = app.get(LockService);
    const lock = locks.getLock('a');
    await lock.lock();
    setTimeout(() => void lock.unlock(), 100);
    await app.close();
    expect(result).toBe('ran');
  });
});
