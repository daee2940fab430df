// One instance of the library version at `entryPoint`. It runs commands received by IPC.
import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { Redis } from 'ioredis';
import type * as Library from '../../../lib/index.ts';

const [entryPoint, redisUrl] = process.argv.slice(2) as [string, string];
const { LockService, RedisLockModule } = (await import(entryPoint)) as typeof Library;
const app = await NestFactory.createApplicationContext(
  RedisLockModule.forRoot({ redis: redisUrl }),
  { logger: ['error'] },
);
const locks = app.get(LockService);
const redis = new Redis(redisUrl);
const leases = new Map<string, Library.Lease>();

const commands = {
  async acquire(key: Library.LockKey, options?: Library.LockOptions) {
    const lease = await locks.tryAcquire(key, options);
    if (lease) leases.set(lease.value, lease);
    return lease && { value: lease.value, fencingToken: lease.fencingToken };
  },
  release: (value: string) => leases.get(value)!.release(),
  unlockByValue: (key: string, value: string) => locks.getLock(key, value).unlock(),
  inspect: (key: string) => locks.inspect(key),

  /** Resolves with the maximum number of concurrent holders observed across all processes. */
  async contend(key: string, options: Library.LockOptions): Promise<number> {
    let maxHolderCount = 0;
    const countHolders = async (): Promise<void> => {
      const holderCount = await redis.incr(`holders:${key}`);
      maxHolderCount = Math.max(maxHolderCount, holderCount);
      await sleep(1);
      await redis.decr(`holders:${key}`);
    };
    const runCaller = async (): Promise<void> => {
      for (let i = 0; i < 40; i++)
        await locks.withLock(key, countHolders, { ...options, wait: '20s' });
    };
    await Promise.all(Array.from({ length: 5 }, runCaller));
    return maxHolderCount;
  },
};

export type Commands = typeof commands;

process.on(
  'message',
  async ({ id, name, args }: { id: number; name: keyof Commands; args: unknown[] }) => {
    process.send!({ id, result: await Reflect.apply(commands[name], undefined, args) });
  },
);
await locks.ping();
process.send!('ready');
