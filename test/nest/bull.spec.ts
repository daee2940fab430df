import { expect, it } from '@jest/globals';
import { BullModule, getQueueToken, Process, Processor } from '@nestjs/bull';
import type { Queue } from 'bull';
import { DistributedLock } from '../../lib/index.ts';
import { AppFixture } from '../support/app-fixture.ts';

const fixture = new AppFixture();
type DoneCallback = (error?: unknown) => void;

@Processor('invoices')
class InvoiceProcessor {
  runCount = 0;

  @Process('decorated')
  @DistributedLock({ key: 'customer' })
  async send(): Promise<void> {
    this.runCount++;
  }

  @Process('delegating')
  async delegate(): Promise<void> {
    await this.send();
  }

  @Process('decorated with done')
  @DistributedLock({ key: 'customer' })
  async sendWithCallback(_job: object, done: DoneCallback): Promise<void> {
    this.runCount++;
    done();
  }

  @Process('delegating with done')
  delegateWithCallback(_job: object, done: DoneCallback): void {
    this.send().then(() => done(), done);
  }
}

it.each(['decorated', 'delegating', 'decorated with done', 'delegating with done'])(
  'fails a job whose lock is held, and runs a new job after the lock is free: %s',
  async (name) => {
    const redis = { host: fixture.redis.host, port: fixture.redis.port };
    const imports = [BullModule.registerQueue({ name: 'invoices', redis })];
    const app = await fixture.startApp({ imports, providers: [InvoiceProcessor] });
    const runJob = async () =>
      (await app.get<Queue>(getQueueToken('invoices')).add(name, {})).finished();

    await fixture.holdKey('customer');
    await expect(runJob()).rejects.toThrow('"customer" is held');
    await fixture.deleteKey('customer');
    await runJob();

    expect(app.get(InvoiceProcessor).runCount).toBe(1);
  },
);
