import { Injectable, Logger, type OnApplicationShutdown } from '@nestjs/common';
import { Redis } from 'ioredis';
import { config } from '../config.js';

const MAX_LOG_ENTRY_COUNT = 10;

export interface Transaction {
  saveRecord(id: string, record: object): void;
}

/**
 * A stub for the application's database. It stores records in Redis only so that the sample needs a
 * single server. As in any database, a read followed by a write is not atomic.
 */
@Injectable()
export class DatabaseService implements OnApplicationShutdown {
  private readonly logger = new Logger(DatabaseService.name);
  private readonly redis = new Redis(config.redisUrl, {
    keyPrefix: `${config.keyPrefix}data:`,
  }).on('error', (error) => this.logger.error(error.message));

  async findRecord<T>(id: string): Promise<T | undefined> {
    const json = await this.redis.get(id);
    return json === null ? undefined : (JSON.parse(json) as T);
  }

  async saveRecord(id: string, record: object): Promise<void> {
    await this.redis.set(id, JSON.stringify(record));
  }

  /**
   * Commits the writes of `callback` atomically if it resolves, and discards them if it rejects.
   */
  async runTransaction<T>(callback: (transaction: Transaction) => Promise<T>): Promise<T> {
    const writes = new Map<string, string>();
    const result = await callback({
      saveRecord: (id, record) => writes.set(id, JSON.stringify(record)),
    });
    if (writes.size > 0) await this.redis.mset(writes);
    return result;
  }

  /** Appends `entry` to a log that is capped at `MAX_LOG_ENTRY_COUNT` entries. */
  async appendEntry(logName: string, entry: object): Promise<void> {
    await this.redis
      .multi()
      .lpush(logName, JSON.stringify(entry))
      .ltrim(logName, 0, MAX_LOG_ENTRY_COUNT - 1)
      .exec();
  }

  /** Returns the entries of a log, newest first. */
  async getLatestEntries<T>(logName: string): Promise<T[]> {
    return (await this.redis.lrange(logName, 0, -1)).map((json) => JSON.parse(json) as T);
  }

  onApplicationShutdown(): void {
    this.redis.disconnect();
  }
}
