import { NestFactory } from '@nestjs/core';
import { LockService, RedisLockModule } from '../../../lib/index.ts';

/** A standalone app on the Redis URL in the first command-line argument. */
export const app = await NestFactory.createApplicationContext(
  RedisLockModule.forRoot({ redis: process.argv[2]!, restartGrace: 0, timeout: '10s' }),
  { logger: ['warn', 'error'] },
);
export const locks = app.get(LockService);
