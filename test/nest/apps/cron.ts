// One instance of an app with a 5 ms job every 2 s. Its argument is a `CronAppOptions` as JSON.
import { AsyncLocalStorage } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Cron, ScheduleModule } from '@nestjs/schedule';
import type * as Library from '../../../lib/index.ts';
import { blockEventLoop } from '../../support/locks.ts';

export interface CronAppOptions {
  lock: Library.RedisLockModuleOptions;
  /** The offset of this instance's clock from the system clock. */
  skewMs?: number;
  /** Blocks the event loop from 50 ms before each tick until `lateMs` after it. */
  lateMs?: number;
  wait?: string;
  entryPoint?: string;
}

export interface TickReport {
  /** The index of the tick, on this instance's clock. */
  tick: number;
  ran: boolean;
}

const PERIOD_MS = 2000;
const {
  lock,
  skewMs = 0,
  lateMs,
  wait,
  entryPoint = '../../../lib/index.ts',
} = JSON.parse(process.argv[2]!) as CronAppOptions;
const { DistributedLock, LockService, RedisLockModule } = (await import(
  entryPoint
)) as typeof Library;
const getSystemTime = Date.now;
Date.now = () => getSystemTime() + skewMs;

/** The tick index, captured when the job fires, because the method may run much later. */
const firedTick = new AsyncLocalStorage<number>();
const reportTick = (ran: boolean): unknown => process.send?.({ tick: firedTick.getStore(), ran });

function getKey(): string {
  firedTick.enterWith(Math.floor(Date.now() / PERIOD_MS));
  return 'job';
}

@Injectable()
class Jobs {
  @Cron('*/2 * * * * *')
  @DistributedLock({ key: getKey, wait, onHeld: () => reportTick(false) })
  async run(): Promise<void> {
    reportTick(true);
    await sleep(5);
  }
}

@Module({ imports: [RedisLockModule.forRoot(lock), ScheduleModule.forRoot()], providers: [Jobs] })
class AppModule {}

const app = await NestFactory.createApplicationContext(AppModule);
await app.get(LockService).ping();
process.send?.('ready');

while (lateMs !== undefined) {
  await sleep(PERIOD_MS - ((Date.now() + 50) % PERIOD_MS));
  blockEventLoop(50 + lateMs);
}
