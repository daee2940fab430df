// A script that acquires a lock and closes its app. It must exit without calling process.exit().
import { NestFactory } from '@nestjs/core';
import { LockService, RedisLockModule } from '../../../lib/index.ts';

const options = { redis: process.argv[2], restartGrace: 0, timeout: '10s' };
const app = await NestFactory.createApplicationContext(RedisLockModule.forRoot(options));
console.log(await app.get(LockService).withLock('a', () => 'locked', { wait: '1m' }));
await app.close();
