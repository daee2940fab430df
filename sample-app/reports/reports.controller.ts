import { setTimeout } from 'node:timers/promises';
import { Controller, Param, Post } from '@nestjs/common';
import { DistributedLock } from 'nestjs-redis-lock';
import { config } from '../config.js';

/** Demonstrates `@DistributedLock` on a route handler. */
@Controller('reports')
export class ReportsController {
  /** While any instance builds this report, another request for it is skipped with status 409. */
  @Post(':name')
  @DistributedLock({ key: (name: string) => `report:${name}` })
  async buildReport(@Param('name') name: string): Promise<{ name: string; builtBy: string }> {
    await setTimeout(2000); // Simulates a slow operation.
    return { name, builtBy: config.instance };
  }
}
