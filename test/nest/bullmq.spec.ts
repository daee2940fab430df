import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from '@jest/globals';
import { BullModule, getQueueToken, OnWorkerEvent, Processor, WorkerHost } from '@nestjs/bullmq';
import { Injectable, type Type } from '@nestjs/common';
import { Job, type Queue } from 'bullmq';
import { DistributedLock, type RedisLockModuleOptions } from '../../lib/index.ts';
import { waitUntil } from '../../harness/wait-until.ts';
import { AppFixture } from '../support/app-fixture.ts';

const fixture = new AppFixture();

@Processor('invoices')
class DecoratedProcessor extends WorkerHost {
  @DistributedLock({ key: (job) => `customer:${job.data}` })
  async process(job: Job<string>): Promise<boolean> {
    return fixture.isLocked(`customer:${job.data}`);
  }
}

@Injectable()
class Invoices {
  @DistributedLock({ key: (job) => `customer:${job.data}` })
  async send(job: Job<string>): Promise<boolean> {
    return fixture.isLocked(`customer:${job.data}`);
  }
}

@Processor('invoices')
class DelegatingProcessor extends WorkerHost {
  constructor(private readonly invoices: Invoices) {
    super();
  }

  process(job: Job<string>): Promise<boolean> {
    return this.invoices.send(job);
  }
}

@Processor('invoices')
class Listening extends DecoratedProcessor {
  @OnWorkerEvent('completed')
  @DistributedLock({ key: 'totals' })
  async count(_job: Job<string>): Promise<void> {}
}

async function addJob(processor: Type, lock?: RedisLockModuleOptions) {
  const connection = { host: fixture.redis.host, port: fixture.redis.port };
  const imports = [BullModule.registerQueue({ name: 'invoices', connection })];
  const app = await fixture.startApp({ imports, providers: [processor, Invoices], lock });
  const queue = app.get<Queue>(getQueueToken('invoices'));
  const job = await queue.add('send', '7');
  return async (state: string): Promise<Job | undefined> => {
    await waitUntil(async () => (await job.getState()) === state);
    return queue.getJob(job.id!);
  };
}

it.each([DecoratedProcessor, DelegatingProcessor])(
  'delays a job until its lock is free: %p',
  async (processor) => {
    await fixture.holdKey('customer:7');
    const waitForJobState = await addJob(processor);
    await waitForJobState('delayed');
    expect(fixture.logs.warn[0]).toMatch(/^Delayed the job of .*"customer:7" is held/);

    await fixture.deleteKey('customer:7');
    expect(await waitForJobState('completed')).toMatchObject({
      returnvalue: true,
      attemptsMade: 1,
    });
  },
);

it('fails a job during an outage, with the error in failedReason', async () => {
  const waitForJobState = await addJob(DecoratedProcessor, await fixture.createOutageOptions());
  expect((await waitForJobState('failed'))?.failedReason).toContain('"customer:7" is unavailable');
});

it('skips a worker event listener whose lock is held, and does not affect its job', async () => {
  await fixture.holdKey('totals');
  const waitForJobState = await addJob(Listening);
  await waitForJobState('completed');
  expect(await waitUntil(() => fixture.logs.warn[0])).toContain('Skipped Listening.count');
});

it.each(['useClass', 'useFactory'])(
  'runs all six jobs on one key when the locked service receives only job.data: %s',
  async (providerType) => {
    const charges: number[] = [];
    @Injectable()
    class Billing {
      @DistributedLock({ key: 'customer' })
      async charge(amount: number): Promise<void> {
        await sleep(5);
        charges.push(amount);
      }
    }
    @Processor('charges', { concurrency: 6 })
    class ChargeProcessor extends WorkerHost {
      constructor(private readonly billing: Billing) {
        super();
      }

      async process(job: Job<number>): Promise<void> {
        await this.billing.charge(job.data);
      }
    }
    const connection = { host: fixture.redis.host, port: fixture.redis.port };
    const imports = [BullModule.registerQueue({ name: 'charges', connection })];
    const useFactory = (billing: Billing) => new ChargeProcessor(billing);
    const processor =
      providerType === 'useClass'
        ? ChargeProcessor
        : { provide: ChargeProcessor, inject: [Billing], useFactory };
    const app = await fixture.startApp({ imports, providers: [processor, Billing] });
    const queue = app.get<Queue>(getQueueToken('charges'));

    await queue.addBulk([1, 2, 3, 4, 5, 6].map((data) => ({ name: 'charge', data })));
    await waitUntil(async () => (await queue.getCompletedCount()) === 6);

    expect(charges.toSorted((a, b) => a - b)).toEqual([1, 2, 3, 4, 5, 6]);
  },
);
