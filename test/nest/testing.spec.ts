import { afterEach, expect, it, jest } from '@jest/globals';
import { Injectable, Module } from '@nestjs/common';
import { Test, type TestingModule } from '@nestjs/testing';
import {
  DistributedLock,
  LockLostError,
  LockService,
  MemoryLockStore,
  REDIS_LOCK_OPTIONS,
  RedisLockModule,
} from '../../lib/index.ts';

@Injectable()
class Reports {
  @DistributedLock({ key: 'report' })
  async build(callback: () => unknown = () => 'built'): Promise<unknown> {
    return callback();
  }
}

@Module({
  imports: [
    RedisLockModule.forRootAsync({ useFactory: () => Promise.reject(new Error('No Redis')) }),
  ],
  providers: [Reports],
})
class AppModule {}

const modules: TestingModule[] = [];

async function compileApp(store = new MemoryLockStore()) {
  const module = await Test.createTestingModule({ imports: [AppModule] })
    .overrideProvider(REDIS_LOCK_OPTIONS)
    .useValue({ store })
    .compile();
  modules.push(module);
  return { reports: module.get(Reports), locks: module.get(LockService) };
}

afterEach(async () => {
  for (const module of modules.splice(0)) await module.close();
  jest.useRealTimers();
});

it('lets a test run two apps on one MemoryLockStore', async () => {
  const store = new MemoryLockStore();
  const [first, second] = [await compileApp(store), await compileApp(store)];
  expect(await first.reports.build(() => second.reports.build())).toBeNull();
  expect(await second.reports.build()).toBe('built');
});

it('lets a test simulate a lost lock with forceRelease', async () => {
  const { reports, locks } = await compileApp();
  await expect(reports.build(() => locks.forceRelease('report'))).rejects.toThrow(LockLostError);
});

it('lets a test expire a lock with fake timers', async () => {
  jest.useFakeTimers();
  const { reports, locks } = await compileApp();
  await locks.getLock('report').lock(60);
  await jest.advanceTimersByTimeAsync(59_000);
  expect(await reports.build()).toBeNull();
  await jest.advanceTimersByTimeAsync(2000);
  expect(await reports.build()).toBe('built');
});
