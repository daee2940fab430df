import { Controller, Get, NotFoundException, Param } from '@nestjs/common';
import { LockService } from 'nestjs-redis-lock';

/**
 * Returns the state of a lock. It exposes host names and process IDs, so add a guard in production.
 */
@Controller('locks')
export class LocksController {
  constructor(private readonly locks: LockService) {}

  @Get(':key')
  async inspectLock(@Param('key') key: string) {
    const lockInfo = await this.locks.inspect(key);
    if (lockInfo === null) throw new NotFoundException('The key is not locked');
    return lockInfo;
  }
}
