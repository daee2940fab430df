// An app that increments a PostgreSQL row by read-modify-write, under each nesting of lock and
// transaction. Arguments: the Redis URL, the PostgreSQL URL, and the position of RedisLockModule in
// `imports` ('first' or 'last').
import { setTimeout as sleep } from 'node:timers/promises';
import { ClsPluginTransactional, Transactional, TransactionHost } from '@nestjs-cls/transactional';
import { TransactionalAdapterTypeOrm } from '@nestjs-cls/transactional-adapter-typeorm';
import { Controller, Injectable, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Cron, ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import { getDataSourceToken, TypeOrmModule } from '@nestjs/typeorm';
import { ClsModule } from 'nestjs-cls';
import { DataSource, type EntityManager } from 'typeorm';
import * as typeormTransactional from 'typeorm-transactional';
import { DistributedLock, LockService, RedisLockModule } from '../../../lib/index.ts';

const [redis, url, lockModulePosition] = process.argv.slice(2);
const LOCK_OPTIONS = { key: 'counter', wait: '60s' };

async function incrementRow(manager: Pick<EntityManager, 'query'>): Promise<void> {
  const [{ value }] = await manager.query<[{ value: number }]>('SELECT value FROM counter');
  await manager.query('UPDATE counter SET value = $1', [value + 1]);
}

@Injectable()
class Counter {
  constructor(private readonly dataSource: DataSource) {}

  @DistributedLock(LOCK_OPTIONS)
  async increment(manager: Pick<EntityManager, 'query'>): Promise<void> {
    await incrementRow(manager);
  }

  @Cron('* * * * * *', { name: 'job', disabled: true })
  @DistributedLock({ key: 'job' })
  async incrementTwice(): Promise<void> {
    await incrementRow(this.dataSource);
    process.send!('job started');
    await sleep(500);
    await incrementRow(this.dataSource);
  }
}

@Controller()
class CounterController {
  constructor(
    private readonly counter: Counter,
    private readonly dataSource: DataSource,
    private readonly transactionHost: TransactionHost<TransactionalAdapterTypeOrm>,
    private readonly locks: LockService,
    private readonly schedulerRegistry: SchedulerRegistry,
  ) {}

  @Post('transaction-above-lock')
  @Transactional()
  @DistributedLock(LOCK_OPTIONS)
  async incrementWithTransactionAboveLock(): Promise<void> {
    await incrementRow(this.transactionHost.tx);
  }

  @Post('lock-above-transaction')
  @DistributedLock(LOCK_OPTIONS)
  @Transactional()
  async incrementWithLockAboveTransaction(): Promise<void> {
    await incrementRow(this.transactionHost.tx);
  }

  @Post('transactional-caller')
  @Transactional()
  async incrementFromTransactionalCaller(): Promise<void> {
    await this.counter.increment(this.transactionHost.tx);
  }

  @Post('with-lock-scope')
  incrementInLockScope(): Promise<void> {
    return this.locks.withLockScope(() =>
      this.dataSource.transaction((manager) => this.counter.increment(manager)),
    );
  }

  @Post('typeorm-transactional-above-lock')
  @typeormTransactional.Transactional()
  @DistributedLock(LOCK_OPTIONS)
  async incrementWithTypeormTransactionAboveLock(): Promise<void> {
    await incrementRow(this.dataSource.manager);
  }

  @Post('typeorm-transactional-caller')
  incrementFromTypeormCaller(): Promise<void> {
    return this.locks.withLockScope(() =>
      typeormTransactional.runInTransaction(() => this.counter.increment(this.dataSource.manager)),
    );
  }

  @Post('not-deferred')
  @Transactional()
  @DistributedLock({ ...LOCK_OPTIONS, deferRelease: false })
  async incrementWithoutDeferredRelease(): Promise<void> {
    await incrementRow(this.transactionHost.tx);
  }

  @Post('start-job')
  startJob(): void {
    this.schedulerRegistry.getCronJob('job').start();
  }
}

const adapter = new TransactionalAdapterTypeOrm({ dataSourceToken: getDataSourceToken() });
const otherModules = [
  TypeOrmModule.forRoot({ type: 'postgres', url }),
  ClsModule.forRoot({ plugins: [new ClsPluginTransactional({ adapter })] }),
  ScheduleModule.forRoot(),
];
const lockModule = RedisLockModule.forRoot({ redis });

@Module({
  imports:
    lockModulePosition === 'first' ? [lockModule, ...otherModules] : [...otherModules, lockModule],
  controllers: [CounterController],
  providers: [Counter],
})
class AppModule {}

typeormTransactional.initializeTransactionalContext({
  storageDriver: typeormTransactional.StorageDriver.ASYNC_LOCAL_STORAGE,
});
const app = await NestFactory.create(AppModule, { logger: ['warn', 'error'] });
typeormTransactional.addTransactionalDataSource(app.get(DataSource));
await app.enableShutdownHooks().listen(0, '127.0.0.1');
await app.get(LockService).ping();
process.send!(await app.getUrl());
