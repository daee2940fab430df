import { Controller, Get } from '@nestjs/common';
import { JobsService, type JobStatus } from './jobs.service.js';

/** Reports the leadership of this instance and the latest cron runs. */
@Controller('jobs')
export class JobsController {
  constructor(private readonly jobs: JobsService) {}

  @Get()
  getStatus(): Promise<JobStatus> {
    return this.jobs.getStatus();
  }
}
