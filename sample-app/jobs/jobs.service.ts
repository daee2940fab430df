import { Injectable } from '@nestjs/common';
import { Cron, CronExpression } from '@nestjs/schedule';
import { DistributedLock, type Lease, OnLeadership } from 'nestjs-redis-lock';
import { config } from '../config.js';
import { DatabaseService } from '../database/database.service.js';

export interface CleanupRun {
  instance: string;
  at: string;
}

export interface JobStatus {
  /** Whether this instance is the leader. */
  leading: boolean;
  /** The latest runs of the cron job, on any instance. */
  cleanups: CleanupRun[];
}

/** Demonstrates a cron job that runs once per tick across instances, and leader election. */
@Injectable()
export class JobsService {
  private leaderLease: Lease | undefined;

  constructor(private readonly database: DatabaseService) {}

  /** Fires on every instance and runs on one. `onHeld` suppresses the warning on the others. */
  @Cron(CronExpression.EVERY_5_SECONDS)
  @DistributedLock({ key: 'cleanup', onHeld: () => undefined })
  async cleanUp(): Promise<void> {
    const run: CleanupRun = { instance: config.instance, at: new Date().toISOString() };
    await this.database.appendEntry('cleanups', run);
  }

  /** Start leader-only tasks here, and stop them when `lease.signal` aborts. */
  @OnLeadership({ key: 'leader' })
  async startLeaderTasks(lease: Lease): Promise<void> {
    this.leaderLease = lease;
  }

  async getStatus(): Promise<JobStatus> {
    return {
      leading: this.leaderLease?.held ?? false,
      cleanups: await this.database.getLatestEntries<CleanupRun>('cleanups'),
    };
  }
}
