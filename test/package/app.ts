// A consumer app. `npm run check:package` copies it out of the checkout, then compiles and runs it.
import { strict as assert } from 'node:assert';
import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Module, Param, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Cluster, type RedisOptions } from 'ioredis';
import {
  DistributedLock,
  LockService,
  RedisLockModule,
  type RedisLockModuleOptions,
} from 'nestjs-redis-lock';

interface Servers {
  url: string;
  sentinel: RedisOptions;
  cluster: { host: string; port: number }[];
}

const jobEvents = new EventEmitter();

@Controller(':name')
class JobsController {
  @Post('slow')
  @DistributedLock({ key: (name: string) => `job:${name}`, ttl: '10s' })
  async runUntilSignaled(@Param('name') name: string): Promise<string> {
    jobEvents.emit('started');
    await once(jobEvents, 'finish');
    return `ran ${name}`;
  }

  @Post('with-wait')
  @DistributedLock({ key: (name: string) => `job:${name}`, wait: '20s' })
  async runWithWait(@Param('name') name: string): Promise<string> {
    return `waited for ${name}`;
  }
}

/** Compiles only if the package's type declarations resolve, and do not fall back to `any`. */
export class InvalidUsage {
  // @ts-expect-error A locked method must be asynchronous.
  @DistributedLock({ key: 'sync' })
  runSynchronously(): number {
    return 1;
  }
}

async function startApp(redis: RedisLockModuleOptions['redis']) {
  @Module({ imports: [RedisLockModule.forRoot({ redis })], controllers: [JobsController] })
  class AppModule {}

  const app = await NestFactory.create(AppModule, { logger: ['error'] });
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  const post = (route: string) => fetch(`${url}/${process.pid}/${route}`, { method: 'POST' });
  return { app, post };
}

async function verifyLocking(redis: RedisLockModuleOptions['redis']): Promise<void> {
  const [firstInstance, secondInstance] = [await startApp(redis), await startApp(redis)];
  const inspectLock = () => firstInstance.app.get(LockService).inspect(`job:${process.pid}`);

  const started = once(jobEvents, 'started');
  const holderResponse = firstInstance.post('slow');
  await Promise.race([
    started,
    holderResponse.then(({ status }) => assert.fail(`Answered ${status}`)),
  ]);
  assert.equal((await secondInstance.post('slow')).status, 409);

  const waiterResponse = secondInstance.post('with-wait');
  while ((await inspectLock())?.waiting !== 1) await sleep(10);
  jobEvents.emit('finish');
  assert.equal(await (await holderResponse).text(), `ran ${process.pid}`);
  assert.equal(await (await waiterResponse).text(), `waited for ${process.pid}`);
  assert.equal(await inspectLock(), null);

  await Promise.all([firstInstance.app.close(), secondInstance.app.close()]);
}

async function main(servers: Servers): Promise<void> {
  await verifyLocking(servers.url);
  await verifyLocking(servers.sentinel);
  const cluster = new Cluster(servers.cluster);
  await verifyLocking(cluster);
  cluster.disconnect();
  console.log(typeof require === 'function' ? 'commonjs' : 'module');
}

void main(JSON.parse(process.argv[2]!) as Servers);
