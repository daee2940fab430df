// An app that runs three tasks, each under its own lock. A task ends when the parent sends its key.
import { Controller, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { DistributedLock, LockService, RedisLockModule } from '../../../lib/index.ts';

function runUntilSignaled(key: string): Promise<void> {
  process.send?.(`working on ${key}`);
  return new Promise((resolve) => process.on('message', (message) => message === key && resolve()));
}

@Controller()
class TaskController {
  @Post()
  @DistributedLock({ key: 'request' })
  async handleRequest(): Promise<string> {
    await runUntilSignaled('request');
    return 'finished';
  }

  @DistributedLock({ key: 'job' })
  async runJob(): Promise<void> {
    await runUntilSignaled('job');
  }

  onModuleDestroy(): void {
    process.send?.('shutting down');
  }
}

const options = { redis: process.argv[2], restartGrace: 0, timeout: '10s', shutdownTimeout: '1m' };

@Module({ imports: [RedisLockModule.forRoot(options)], controllers: [TaskController] })
class AppModule {}

const app = await NestFactory.create(AppModule);
await app.enableShutdownHooks().listen(0, '127.0.0.1');
process.send?.(await app.getUrl());

void app.get(TaskController).runJob();
const lock = app.get(LockService).getLock('classic');
if (await lock.lock(60)) await runUntilSignaled('classic').finally(() => lock.unlock());
