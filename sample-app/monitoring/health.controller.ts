import { Controller, Get } from '@nestjs/common';
import { HealthCheck, HealthCheckService, HealthIndicatorService } from '@nestjs/terminus';
import { LockService, LockUnavailableError } from 'nestjs-redis-lock';

/** A Terminus health check that fails while the lock store is unavailable. */
@Controller('health')
export class HealthController {
  constructor(
    private readonly health: HealthCheckService,
    private readonly indicators: HealthIndicatorService,
    private readonly locks: LockService,
  ) {}

  @Get()
  @HealthCheck()
  checkHealth() {
    return this.health.check([() => this.checkLocks()]);
  }

  private async checkLocks() {
    const indicator = this.indicators.check('locks');
    try {
      await this.locks.ping();
      return indicator.up();
    } catch (error) {
      if (error instanceof LockUnavailableError) return indicator.down(error.message);
      throw error;
    }
  }
}
