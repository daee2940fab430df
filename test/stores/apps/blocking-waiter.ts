// Waits for two keys over TLS. Whichever callback starts first blocks the event loop for 1.5 s.
import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { LockService, RedisLockModule } from '../../../lib/index.ts';
import { blockEventLoop } from '../../support/locks.ts';

const options = { redis: JSON.parse(process.argv[2]!), restartGrace: 0, timeout: '10s' };
const app = await NestFactory.createApplicationContext(RedisLockModule.forRoot(options));
let hasBlocked = false;

async function runCallback(): Promise<void> {
  process.send!('started');
  if (!hasBlocked) blockEventLoop(1500);
  hasBlocked = true;
  await sleep(60_000);
}

for (const key of ['a', 'b']) void app.get(LockService).withLock(key, runCallback, { wait: '20s' });
