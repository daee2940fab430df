import { Module } from '@nestjs/common';
import { ScheduleModule } from '@nestjs/schedule';
import { TerminusModule } from '@nestjs/terminus';
import { RedisLockModule } from 'nestjs-redis-lock';
import { AccountsController } from './accounts/accounts.controller.js';
import { AccountsService } from './accounts/accounts.service.js';
import { config } from './config.js';
import { DatabaseService } from './database/database.service.js';
import { InvoicesController } from './invoices/invoices.controller.js';
import { InvoicesService } from './invoices/invoices.service.js';
import { JobsController } from './jobs/jobs.controller.js';
import { JobsService } from './jobs/jobs.service.js';
import { HealthController } from './monitoring/health.controller.js';
import { LockMetrics } from './monitoring/lock-metrics.js';
import { LocksController } from './monitoring/locks.controller.js';
import { MetricsController } from './monitoring/metrics.controller.js';
import { ReportsController } from './reports/reports.controller.js';
import { UsersController } from './users/users.controller.js';
import { UsersService } from './users/users.service.js';

/** The root module: configures `RedisLockModule` and registers every example. */
@Module({
  imports: [
    RedisLockModule.forRoot({ redis: config.redisUrl, keyPrefix: config.keyPrefix }),
    ScheduleModule.forRoot(),
    TerminusModule,
  ],
  controllers: [
    UsersController,
    ReportsController,
    InvoicesController,
    AccountsController,
    JobsController,
    HealthController,
    MetricsController,
    LocksController,
  ],
  providers: [
    DatabaseService,
    UsersService,
    InvoicesService,
    AccountsService,
    JobsService,
    LockMetrics,
  ],
})
export class AppModule {}
