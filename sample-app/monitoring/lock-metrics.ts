import { Injectable } from '@nestjs/common';
import { LockService } from 'nestjs-redis-lock';
import { Counter, Histogram, Registry } from 'prom-client';

/**
 * Exports lock events as Prometheus metrics. The key is not a label, because that would create a
 * time series for every user and account.
 */
@Injectable()
export class LockMetrics {
  readonly registry = new Registry();

  constructor(locks: LockService) {
    const waitHistogram = this.createHistogram(
      'lock_wait_seconds',
      'Time until a lock was granted',
    );
    const holdHistogram = this.createHistogram(
      'lock_hold_seconds',
      'Time from a grant to its release',
    );
    const skippedCounter = this.createCounter(
      'lock_skipped_total',
      'Calls that found their lock held',
    );
    const lostCounter = this.createCounter('lock_lost_total', 'Locks lost while their work ran');
    const unavailableCounter = this.createCounter(
      'lock_unavailable_total',
      'Calls that could not reach Redis',
    );

    locks.events$.subscribe((event) => {
      switch (event.type) {
        case 'acquired':
          return waitHistogram.observe(event.waitMs / 1000);
        case 'released':
          return holdHistogram.observe(event.holdMs / 1000);
        case 'held':
          return skippedCounter.inc();
        case 'lost':
          return lostCounter.inc();
        case 'unavailable':
          return unavailableCounter.inc();
      }
    });
  }

  private createHistogram(name: string, help: string): Histogram {
    return new Histogram({ name, help, registers: [this.registry] });
  }

  private createCounter(name: string, help: string): Counter {
    return new Counter({ name, help, registers: [this.registry] });
  }
}
