import { setTimeout } from 'node:timers/promises';
import { Injectable, Logger } from '@nestjs/common';
import { LockService } from 'nestjs-redis-lock';
import { config } from '../config.js';

export interface InvoiceRun {
  sentBy: string;
}

/** Demonstrates explicit locking with `LockService.getLock`. */
@Injectable()
export class InvoicesService {
  private readonly logger = new Logger(InvoicesService.name);

  constructor(private readonly locks: LockService) {}

  /** The try-lock pattern: one attempt, a fixed TTL in seconds, and `unlock()` in `finally`. */
  async sendInvoices(): Promise<InvoiceRun | null> {
    const lock = this.locks.getLock('invoices');
    if (!(await lock.lock(10))) {
      this.logger.warn('The invoices are already being sent');
      return null;
    }
    try {
      await setTimeout(2000); // Simulates a slow operation.
      return { sentBy: config.instance };
    } finally {
      await lock.unlock();
    }
  }
}
